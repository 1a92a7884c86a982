/* Hangs in OpenSHMEM: shmem CASE [fixed]. In a fixed case, PE 1 works on while the others wait. */
#include <shmem.h>
#include <stdio.h>
#include <string.h>

static long flag, lock, mine, sum, work[SHMEM_REDUCE_MIN_WRKDATA_SIZE], sync[SHMEM_REDUCE_SYNC_SIZE];

static void compute(void) {
    for (volatile double x = 1;; x = x * 1.0000001 + 1 / x)
        ;
}

int main(int count, char **words) {
    shmem_init();
    int me = shmem_my_pe(), size = shmem_n_pes();
    for (int at = 0; at < SHMEM_REDUCE_SYNC_SIZE; at++)
        sync[at] = SHMEM_SYNC_VALUE;
    if (me == 1 && !strcmp(words[1], "lock_kept"))
        shmem_set_lock(&lock);
    shmem_barrier_all();
    printf("ready\n");
    fflush(stdout);
    if (me == 1 && count > 2)
        compute();

    if (!strcmp(words[1], "missing_put")) {
        if (me != 1)
            shmem_long_p(&flag, 1, (me + 1) % size);
        shmem_long_wait_until(&flag, SHMEM_CMP_EQ, 1); /* at: missing_put */
    }
    if (me != 1 && !strcmp(words[1], "lock_kept")) {
        shmem_set_lock(&lock); /* at: lock_kept */
        shmem_clear_lock(&lock);
    }
    if (me != 1 && !strcmp(words[1], "skipped_sum"))
        shmem_long_sum_to_all(&sum, &mine, 1, 0, 0, size, work, sync); /* at: skipped_sum */
    shmem_barrier_all();
    shmem_finalize();
}
