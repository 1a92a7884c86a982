/* Opens a directory, as a program's start-up code may, and then starts Python. With an argument
 * it leaves that out, and rank 0 hangs in Python instead. */
#include <Python.h>
#include <dirent.h>
#include <mpi.h>

int main(int argc, char **argv) {
    int rank;
    if (argc < 2) opendir(".");
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    Py_Initialize();
    puts("ready"), fflush(stdout);
    if (argc > 1 && rank == 0) PyRun_SimpleString("import time\ndef nap(): time.sleep(3600)\nnap()");
    MPI_Finalize();
    return 0;
}
