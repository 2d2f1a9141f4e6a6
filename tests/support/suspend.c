/* Preloaded into a daemon, to show it what the kernel does on waking from a sleep: the clocks that
 * count sleep jump by the size of the file $SLEPT in seconds, and a timer that asks to hear of jumps
 * becomes readable, here by a byte in the FIFO $WOKEN. The link $STEPPED names the seconds by which
 * the wall clock has been set. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    struct stat slept;
    int result = (int)syscall(SYS_clock_gettime, clock, time);
    if ((clock == CLOCK_REALTIME || clock == CLOCK_BOOTTIME) && stat(getenv("SLEPT"), &slept) == 0) {
        time->tv_sec += slept.st_size;
    }
    char step[32] = {0};
    if (clock == CLOCK_REALTIME && readlink(getenv("STEPPED"), step, sizeof step - 1) > 0) {
        time->tv_sec += atol(step);
    }
    return result;
}

int timerfd_settime(int timer, int flags, const struct itimerspec *when, struct itimerspec *old) {
    int result = (int)syscall(SYS_timerfd_settime, timer, flags, when, old);
    if (result == 0 && (flags & TFD_TIMER_CANCEL_ON_SET)) {
        char earlier[64];
        int woken = open(getenv("WOKEN"), O_RDWR | O_NONBLOCK);
        while (read(woken, earlier, sizeof earlier) > 0) {
        }
        dup3(woken, timer, O_CLOEXEC);
        close(woken);
    }
    return result;
}
