// An interpreter of input scripts, as large applications have. Rank 0 runs one command more.
#include <mpi.h>

#include <cstdio>
#include <string>
#include <vector>

namespace app {
struct Grid {
  void agree() { MPI_Barrier(MPI_COMM_WORLD); }
};

struct Write {
  void command(bool verbose, float scale) {
    std::vector<double> field(8, scale);
    for (double value : field) {
      if (verbose) Grid().agree();  // at: agree
    }
  }
};

struct Input {
  int rank;
  void conditional() {
    if (rank == 0) execute("write");
  }
  void execute(const std::string &word) {
    if (word == "if") conditional();
    if (word == "write") Write().command(true, 0.5f);
  }
  void file() {
    execute("if");
    int length = 0;
    MPI_Allreduce(MPI_IN_PLACE, &length, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
  }
};
}  // namespace app

int main(int argc, char **argv) {
  app::Input input;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &input.rank);
  std::puts("ready");
  std::fflush(stdout);
  input.file();
  MPI_Finalize();
}
