// One function for each rule that chooses what to probe. It is built at -O0 and linked to choice_library.c.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define TIMES_8(code) code code code code code code code code

volatile int sink;

namespace solver {
template <class T> T scale(T value) { return value * 2; }
int step(int value) { return scale(value) + 1; }
}

extern "C" {
int library_sum(int count);

int tiny(int value) { return value + 1; }

const char* typed(const char* text, size_t skipped) { return text + tiny(skipped); }

void large() { TIMES_8(TIMES_8(TIMES_8(sink = sink * 3 + 1;))) }

void looping(int turns) {
    for (int turn = 0; turn < turns; turn++) sink = turn;
}

void through_pointer(int (*function)(int)) { sink = function(1); }

void with_pause() { asm volatile("pause"); }

__attribute__((weak)) void weak() { sink = 1; }

__attribute__((visibility("hidden"))) void hidden() { sink = 2; }

static void local() { sink = 3; }

// The second jumps into the middle of the first.
asm(".globl shared_tail, borrower; .type shared_tail, @function; .type borrower, @function\n"
    "shared_tail: .cfi_startproc; mov $1, %eax; 1: add $1000, %eax; add $1000, %eax; ret; .cfi_endproc\n"
    ".size shared_tail, . - shared_tail\n"
    "borrower: .cfi_startproc; mov $2, %eax; add $1000, %eax; jmp 1b; .cfi_endproc; .size borrower, . - borrower");
int shared_tail(), borrower();
}

int main(int count, char** words) {
    const char* what = count > 1 ? words[1] : "";
    for (int turn = 0; turn < 3; turn++) sink = solver::step(turn) + library_sum(4);
    typed("text", 1), large(), looping(5), through_pointer(tiny), with_pause(), weak(), hidden(), local();
    sink = shared_tail() + borrower();
    if (!strcmp(what, "often"))
        for (int turn = 0; turn < 1000000; turn++) sink = tiny(turn);
    if (!strcmp(what, "killed")) raise(SIGKILL);
    if (!strcmp(what, "variable")) puts(getenv(words[2]) ?: "unset");
    if (!strcmp(what, "self")) {
        char name[16];
        prctl(PR_GET_NAME, name);
        printf("%s %s %d\n", name, words[0], wait(NULL));
        return 7;
    }
    puts("done");
}
