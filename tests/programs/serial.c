/* One thread that computes for ever. */
#include <stdio.h>
#include <time.h>

int main(void) {
    time_t began = time(NULL);
    double sum = 0;
    puts("ready");
    for (int has_said = 0;;) {
        fflush(stdout);
        for (long i = 1; i < 20000000; i++) sum += 1.0 / i;
        if (!has_said && time(NULL) > began + 5) has_said = printf("five seconds: %f\n", sum);
    }
}
