// Branches, loops, a table of jumps, and code that never runs, to be counted beside gcov.
#include <stdio.h>
#include <stdlib.h>

static int never(int value) {
    return -value;
}

static int kind(int value) {
    switch (value % 7) {
    case 0:
        return 10;
    case 1:
        value += 3;
        break;
    case 2:
    case 3:
        value *= 2;
        break;
    case 5:
        value -= 1;
        break;
    case 9:
        return never(value);
    default:
        value = 0;
    }
    return value;
}

static int steps(int value) {
    int count = 0;
    while (value != 1) {
        if (value % 2)
            value = 3 * value + 1;
        else
            value /= 2;
        count++;
    }
    return count;
}

int main(int count, char** words) {
    int sum = 0;
    for (int value = 1; value <= 20; value++)
        sum += kind(value) + steps(value);
    if (count > 1) {
        puts(words[1]);
        abort();
    }
    printf("%d\n", sum);
    return 0;
}
