#include <stdio.h>

int library_sum(int count) {
    int sum = 0;
    while (count) sum += count--;
    return sum;
}

void library_start(void) { puts("start"); }

void library_end(void) { puts("end"); }
