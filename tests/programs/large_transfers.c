/* Moves 4 MiB in each blocking call until the file `release` exists. It handles no signal, so no
 * call comes back short unless a tracer stops it. The argument chooses the call. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SIZE = 4 << 20, PIECE = 64 << 10 };
static char block[SIZE];
static const char *mode;

static int is(const char *name) { return !strcmp(mode, name); }

static void tcp_pair(int ends[2]) {
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    bind(listener, (void *)&address, length);
    listen(listener, 1);
    getsockname(listener, (void *)&address, &length);
    ends[1] = socket(AF_INET, SOCK_STREAM, 0);
    connect(ends[1], (void *)&address, length);
    ends[0] = accept(listener, NULL, NULL);
    close(listener);
}

static long transfer(int fd, int file) {
    if (is("waitall")) return recv(fd, block, SIZE, MSG_WAITALL);
    if (is("sendfile")) return sendfile(fd, file, &(off_t){0}, SIZE);
    if (is("getrandom")) return getrandom(block, SIZE, 0);
    if (is("urandom") || is("zero")) return read(file, block, SIZE);
    return write(fd, block, SIZE);
}

int main(int argc, char **argv) {
    int ends[2], file;
    mode = argv[1];
    if (is("pipe")) pipe(ends);
    else if (is("tcp") || is("sendfile")) tcp_pair(ends);
    else socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    if (is("sendfile")) write(file = fileno(tmpfile()), block, SIZE);
    else file = open(is("zero") ? "/dev/zero" : "/dev/urandom", O_RDONLY);

    if (!fork()) {
        close(ends[1]);
        while ((is("waitall") ? write(ends[0], block, PIECE) : read(ends[0], block, PIECE)) > 0) continue;
        return 0;
    }
    close(ends[0]);
    puts("ready"), fflush(stdout);
    long calls = 0, cut = 0;
    for (; access("release", F_OK); calls++) cut += transfer(ends[1], file) != SIZE;
    close(ends[1]);
    wait(NULL);
    printf("%ld of %ld calls were short\n", cut, calls);
    return cut != 0;
}
