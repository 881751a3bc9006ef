// probe_cases CASE: more that a patcher can get wrong. It prints PASS if its own check holds, and then NAME=CALLS for
// the functions whose calls only it can count.
#include <atomic>
#include <csetjmp>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <pthread.h>
#include <stdexcept>
#include <sys/time.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

#define FN extern "C" __attribute__((noinline))
#define ASM(name, body) \
  ".globl " #name "\n.type " #name ",@function\n" #name ":\n.cfi_startproc\n" body "\n.cfi_endproc\n.size " #name ",.-" #name "\n"

volatile long sink, one = 1;
volatile long handled, spun;

FN void in_handler() { handled = handled + 1; }
FN void spin() { spun = spun + 1; }
FN void after_jumps() { sink = 1; }
sigjmp_buf escape;

void every_50_us(void (*handler)(int), int flags) {
  static char stack[1 << 16];
  stack_t other = {stack, 0, sizeof stack};
  sigaltstack(&other, nullptr);
  struct sigaction action = {};
  action.sa_handler = handler, action.sa_flags = flags;
  sigfillset(&action.sa_mask);
  sigaction(SIGALRM, &action, nullptr);
  itimerval often = {{0, 50}, {0, 50}};
  setitimer(ITIMER_REAL, &often, nullptr);
}

bool signals(int flags) {
  every_50_us([](int) { in_handler(); }, flags);
  while (handled < 300) spin();
  signal(SIGALRM, SIG_IGN);
  printf("in_handler=%ld spin=%ld\n", handled, spun);
  return true;
}

FN void interrupted() { sink = 2; }
bool jumps_out_of_handlers(int flags) {
  static volatile int jumps;
  if (!sigsetjmp(escape, 1)) every_50_us([](int) { siglongjmp(escape, 1); }, flags);
  for (jumps = jumps + 1; jumps < 200;) interrupted();
  signal(SIGALRM, SIG_IGN);
  for (int i = 0; i < 1000; i++) after_jumps();
  return true;
}

FN long tail_last(long x) { return x + one; }
FN long tail_direct(long x) { return tail_last(x + one); }
long (*volatile tail_pointer)(long) = tail_direct;
FN long tail_indirect(long x) { return tail_pointer(x + one); }

FN long dispatch(long choice, long x) {
  switch (choice) {
    case 0: x += one; [[fallthrough]];
    case 1: return x * 3;
    case 2: return tail_pointer(x);
    case 3: x -= one; [[fallthrough]];
    case 4: return x;
    case 5: return x << one;
    case 6: return x / (one + 1);
    default: return -1;
  }
}

FN long interpret(const char *code) {
  static void *const labels[] = {&&add, &&twice, &&end};
  long x = 0;
  goto *labels[*code++ - '0'];
add: x++;
twice: x *= 2;
  goto *labels[*code++ - '0'];
end: return x;
}

FN long interpret_relative(const char *code) {
  static const int offsets[] = {0, int((char *)&&twice - (char *)&&add), int((char *)&&end - (char *)&&add)};
  long x = 0;
  goto *((char *)&&add + offsets[*code++ - '0']);
add: x++;
twice: x *= 2;
  goto *((char *)&&add + offsets[*code++ - '0']);
end: return x;
}

FN __attribute__((cold)) void complain() { sink = 3; }
FN long partly_cold(long x) {
  if (x % 10 == 0) {
    complain();
    if (x % 20 == 0) return -one;
    complain();
  }
  return x + one;
}

int cleaned;
struct Guard { ~Guard() { cleaned++; } };
FN void first_throw() { Guard guard; if (one) throw std::runtime_error("x"); }
FN void throw_again() { Guard guard; try { first_throw(); } catch (...) { throw; } }
FN void cancelled(int depth) { Guard guard; if (depth) cancelled(depth - 1); else while (one) pause(); }

FN void on_thread() { sink = 4; }
FN void in_vfork_child() { sink = 5; }

asm(".text\n"
    ASM(conditional_tail, "test %rdi,%rdi\n{disp32} jne tail_last\nmov $7,%eax\nret")
    ASM(landing, "endbr64\nmov %rdi,%rax\nret")
    ASM(red_zone, "mov %rdi,-128(%rsp)\nmov %rsi,-8(%rsp)\n{disp32} jmp red_zone_reader")
    ASM(red_zone_reader, "mov -128(%rsp),%rax\nadd -8(%rsp),%rax\nret")
    ASM(sets_flags, "mov %rdi,%rax\nadd %rsi,%rax\nret")
    ASM(reads_flags, "call sets_flags\npushf\npop %rax\nand $0x8d5,%eax\nret")
    ASM(call_first, "push %rbx\ncall where_from\npop %rbx\nlea call_first(%rip),%rcx\nsub %rcx,%rax\nret")
    ASM(where_from, "mov (%rsp),%rax\nret\nnop\nnop")
    ASM(with_data, "lea 1f(%rip),%rax\nmov (%rax),%rax\nret\n1: .quad 0x00c3c3c3c3c3c3c3")
    ASM(only_return, "ret")
    ASM(after_only_return, "mov $1,%eax\nret"));
extern "C" long conditional_tail(long), landing(long), red_zone(long, long), reads_flags(long, long), call_first(),
    with_data(), only_return();

FN void on_trap(int) { handled = handled + 1; }
bool traps() {
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, nullptr);
  for (int i = 0; i < 50; i++) only_return();
  sigprocmask(SIG_UNBLOCK, &all, nullptr);
  bool was_default = signal(SIGTRAP, on_trap) == SIG_DFL;
  for (int i = 0; i < 50; i++) only_return();
  raise(SIGTRAP);
  asm volatile("int3");
  return was_default && handled == 2 && signal(SIGTRAP, SIG_DFL) == on_trap;
}

// The library is found through this program's own search path, and its constructor calls its function.
bool loads(const char *name) {
  for (int i = 0; i < 20; i++) {
    void *library = dlopen(name, RTLD_NOW);
    if (!library || ((long (*)(long))dlsym(library, "in_library"))(i) != i + 1) return false;
    dlclose(library);
  }
  return true;
}

bool run(const char *name, const char *argument) {
  auto is = [&](const char *other) { return !strcmp(name, other); };
  long sum = 0;
  if (is("signal") || is("signal_stack")) return signals(is("signal") ? 0 : SA_ONSTACK);
  if (is("siglongjmp") || is("siglongjmp_stack")) return jumps_out_of_handlers(is("siglongjmp") ? 0 : SA_ONSTACK);
  if (is("traps")) return traps();
  if (is("dlopen")) return loads(argument);
  if (is("tail")) {
    for (long i = 0; i < 100; i++) sum += tail_indirect(i * one) + conditional_tail(i % 2);
    return sum == 4950 + 300 + 50 * 9;
  }
  if (is("table")) {
    for (long i = 0; i < 80; i++) sum += dispatch(i % 8 * one, 10 * one);
    return sum == 10 * (33 + 30 + 12 + 9 + 10 + 20 + 5 - 1) && interpret(one ? "0102" : "") == 10 &&
           interpret_relative(one ? "0102" : "") == 10;
  }
  if (is("cold")) {
    for (long i = 0; i < 100; i++) sum += partly_cold(i * one);
    return sum == 5050 - 210;
  }
  if (is("shapes"))
    return landing(5) == 5 && red_zone(40, 2) == 42 && reads_flags(1L << 62, 1L << 62) == 0x884 &&
           reads_flags(-1, 1) == 0x55 && call_first() == 6 && with_data() == 0x00c3c3c3c3c3c3c3;
  if (is("rethrow")) {
    for (int i = 0; i < 100; i++) try { throw_again(); } catch (std::exception &) { sum++; }
    return sum == 100 && cleaned == 200;
  }
  if (is("cancel")) {
    pthread_t thread;
    void *result;
    pthread_create(&thread, nullptr, [](void *) -> void * { cancelled(4 * one); return nullptr; }, nullptr);
    pthread_cancel(thread);
    return !pthread_join(thread, &result) && result == PTHREAD_CANCELED && cleaned == 5;
  }
  if (is("threads")) {
    std::vector<std::thread> threads;
    for (int i = 0; i < 64; i++) threads.emplace_back([] { for (int j = 0; j < 5000; j++) on_thread(); });
    for (auto &thread : threads) thread.join();
    return true;
  }
  if (is("vfork")) {
    int status;
    if (!vfork()) in_vfork_child(), _exit(0);
    return wait(&status) > 0 && status == 0;
  }
  return false;
}

int main(int, char **argv) { puts(run(argv[1], argv[2]) ? "PASS" : "WRONG"); }
