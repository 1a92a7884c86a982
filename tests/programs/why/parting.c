/* Ranks that part ways, for reasons that the source and the variables show. Needs four ranks. */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define APART __attribute__((noinline))

APART void nan_exit(int rank) {
  char password[32];
  int table[4] = {424242, 424243, 424244, 424245};
  double residual = 1, total;
  int iteration = 0, left = (rank + 3) % 4, offset = 25 * rank;
  sprintf(password, "hunter%d-%d-%d", 2 * table[0], left, offset);
  while (residual > 1e-8) { /* at: loop */
    MPI_Allreduce(&residual, &total, 1, MPI_DOUBLE, MPI_SUM, WORLD); /* at: reduce */
    residual /= 2;
    iteration++;
    if (rank == 2 && iteration == 7) residual = sqrt(-residual);
  }
  MPI_Barrier(WORLD); /* at: barrier */
  printf("%s %d\n", password, iteration);
}

/* Ends in a tie, two against two, unless the NaN settles it. */
APART void nan_in_half(int rank) {
  double error = 1, total;
  do {
    MPI_Allreduce(&error, &total, 1, MPI_DOUBLE, MPI_SUM, WORLD);
    error = rank % 3 ? sqrt(-error) : error / 2;
  } while (error > 1e-8);
  MPI_Barrier(WORLD);
  puts("done");
}

APART void endless(int rank, double poison) {
  double part = 1, total = 1;
  long round = 0;
  while (!(total < 1e-8)) { /* at: endless */
    round++;
    if (rank == 2 && round == 7) part += poison;
    MPI_Allreduce(&part, &total, 1, MPI_DOUBLE, MPI_SUM, WORLD);
  }
  printf("%ld\n", round);
}

/* With `skipper`, that rank leaves out its last send, and the rank that waits for it is innocent. */
APART void ring(int rank, int rounds, int skipper) {
  int token = 0, round = 0;
  while (round < rounds) {
    round++;
    if (rank != skipper || round < rounds) MPI_Send(&token, 1, MPI_INT, (rank + 1) % 4, 5, WORLD);
    MPI_Recv(&token, 1, MPI_INT, (rank + 3) % 4, 5, WORLD, MPI_STATUS_IGNORE);
  }
  MPI_Barrier(WORLD);
  printf("%d %d\n", round, rounds);
}

/* Rank 0 is after the inner loop and the others are in it, but it did not leave early. */
APART void output_step(int rank) {
  double part = 1, total;
  int is_root = rank == 0;
  for (int step = 0; step < 5; step++) {
    for (int sweep = 0; sweep < 3; sweep++)
      MPI_Allreduce(&part, &total, 1, MPI_DOUBLE, MPI_SUM, WORLD);
    if (is_root) /* at: guard */
      MPI_Barrier(WORLD);
  }
}

/* Rank 2 is after this loop too, but never entered it. */
APART void smooth(int cells) {
  if (cells == 0) return; /* at: empty */
  for (int sweep = 0; sweep < 3; sweep++) MPI_Barrier(WORLD);
  puts("smooth");
}

APART void synchronise(void) {
  fflush(stdout);
  MPI_Barrier(WORLD); /* at: jump */
}

int main(int argc, char **argv) {
  int rank;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank);
  puts("ready");
  fflush(stdout);
  const char *name = argv[1];
  if (!strcmp(name, "nan_exit")) nan_exit(rank);
  if (!strcmp(name, "nan_in_half")) nan_in_half(rank);
  if (!strcmp(name, "nan_forever")) endless(rank, NAN);
  if (!strcmp(name, "slow_convergence")) endless(rank, 0);
  if (!strcmp(name, "extra_round")) ring(rank, rank == 2 ? 11 : 10, -1);
  if (!strcmp(name, "skipped_send")) ring(rank, 10, 1);
  if (!strcmp(name, "output_step")) output_step(rank);
  if (!strcmp(name, "early_return")) {
    smooth(rank == 2 ? 0 : 8);
    MPI_Allreduce(MPI_IN_PLACE, &rank, 1, MPI_INT, MPI_SUM, WORLD);
  }
  if (!strcmp(name, "tail_jump") && rank == 1) synchronise(); /* at: caller */
  MPI_Finalize();
  return 0;
}
