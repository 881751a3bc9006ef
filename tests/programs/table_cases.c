// Jumps through tables to cases that fall into each other, so that only the table shows where the last ones begin.
#include <stdio.h>

#define FN __attribute__((noinline))

FN int by_difference(int n, int s) {
  static volatile int offsets[] = {&&a - &&a, &&b - &&a, &&c - &&a, &&d - &&a};
  goto *(&&a + offsets[n]);
a: s = s * 5 + 1;
b: s ^= 9;
c: s *= 3;
d: return s + 1;
}

FN int by_switch(int n, int s, int *p) {
  switch (n) {
    case 0: s = s * 5 + *p;
    case 1: s ^= p[1];
    case 2: s *= p[2];
    case 3: s -= p[3];
    case 4: s |= p[4];
    case 5: s += p[5];
    case 6: s ^= *p;
    case 7: s += s; break;
    default: __builtin_unreachable();
  }
  return s;
}

// It follows that switch's table, and the loops below name an address before it, which lies in the table.
const long weights[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10};

FN long forwards(int n) {
  long s = 0;
  for (long i = 1; i <= n; i++) s = s * 3 + i * weights[i - 1];
  return s;
}

FN long backwards(unsigned long s) {
  for (int i = 9; i >= 0; i--) s = s * s + weights[i];
  return s;
}

int main(int count, char **words) {
  int p[] = {1, 2, 3, 4, 5, 6};
  for (int i = 0; i < 8; i++) printf("%d %d\n", by_switch(i, count, p), by_difference(i % 4, count));
  printf("%ld %ld\n", forwards(count + 4), backwards(count));
}
