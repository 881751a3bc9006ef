// live_cases: threads that check the results of small functions, and a signal handler that does too, until a line
// comes on standard input. For "load NAME" it opens that library and calls it too; for "fork" a child does as it does.
// `live_cases linger` has one thread, and a handler that holds it up while an attach has borrowed it.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define ASM(name, body) \
  ".globl " #name "\n.type " #name ",@function\n" #name ":\n.cfi_startproc\n" body "\n.cfi_endproc\n.size " #name ",.-" #name "\n"

// A thread is mostly inside the first bytes of the slow one, and inside the loop of the next, which must move whole.
asm(".text\n"
    ASM(live_slow, "xchg %eax,%edi\npause\npause\nadd $1,%eax\nret\n.skip 8,0xcc")
    ASM(live_loop, "1: pause\ndec %edi\njg 1b\nmov %esi,%eax\nret\n.skip 8,0xcc")
    ASM(live_hop, "mov %edi,%eax\nret")
    ASM(live_caller, "push %rbx\n.cfi_def_cfa_offset 16\ncall live_hop\npop %rbx\n.cfi_def_cfa_offset 8\nret\n.skip 16,0xcc"));
int live_slow(int), live_loop(int, int), live_caller(int);

static volatile int is_over;
static long (*volatile in_library)(long);

static void check(int x) {
  if (live_slow(x) != x + 1 || live_loop(3, x) != x || live_caller(x) != x) abort();
  if (in_library && in_library(x) != x + 1) abort();
}

static void *work(void *unused) {
  for (int i = 0; !is_over; i++) {
    check(i & 0xffff);
    if (i % 1000 == 0) usleep(100);
  }
  return unused;
}

static void linger(int signal, siginfo_t *cause, void *context) {
  extern char __executable_start, etext;
  static int turns_outside;
  char *place = (char *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
  if ((place < &__executable_start || place >= &etext) && !turns_outside++)
    for (struct timespec left = {0, 200000000}; nanosleep(&left, &left);) {}
}

int main(int count, char **words) {
  if (count > 1) {
    puts("ready"), fflush(stdout);
    sigaction(SIGALRM, &(struct sigaction){.sa_sigaction = linger, .sa_flags = SA_SIGINFO}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    for (;;)
      if (live_slow(count) != count + 1) abort();
  }
  pthread_t threads[3];
  signal(SIGALRM, check);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
  for (int i = 0; i < 3; i++) pthread_create(&threads[i], NULL, work, NULL);
  char line[4096];
  for (puts("ready"); !fflush(stdout) && fgets(line, sizeof line, stdin); puts("done")) {
    int status;
    if (!strncmp(line, "load ", 5)) {
      in_library = dlsym(dlopen(strtok(line + 5, "\n"), RTLD_NOW), "in_library");
    } else if (strcmp(line, "fork\n")) {
      break;
    } else if (!fork()) {
      for (int i = 0; i < 400; i++) check(i), usleep(1000);
      _exit(0);
    } else if (wait(&status) < 0 || status) {
      abort();
    }
  }
  is_over = 1;
  for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
  puts("sound");
}
