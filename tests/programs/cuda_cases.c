// Programs for the stand-in GPU.
#include "cases.h"
#include "standin.h"
#include <cupti.h>

#define MEMORY(kind) CUPTI_ACTIVITY_MEMORY_KIND_##kind
#define COPY(kind) CUPTI_ACTIVITY_MEMCPY_KIND_##kind
#define PAGING(kind) CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_##kind

static void launches(long count) { REPEAT(count) gpu_launch("_Z4tickPi", 1, 7, 1000); }

CASE(every_kind) {
  gpu_init();
  gpu_load_module("_Z5scaleIfEvPT_", 96);
  gpu_get_device();
  gpu_allocate(MEMORY(DEVICE), 4096, 0), gpu_allocate(MEMORY(DEVICE), 4096, 1), gpu_allocate(MEMORY(DEVICE_STATIC), 1, 0);
  IN_RANGE("upload") {
    gpu_copy(COPY(HTOD), MEMORY(PAGEABLE), MEMORY(DEVICE), 8000, 1000);
    gpu_copy(COPY(DTOH), MEMORY(DEVICE), MEMORY(PINNED), 2000, 1000);
    gpu_copy_to_peer(300);
    gpu_memset(64);
  }
  IN_RANGE("step") {
    gpu_launch("_Z5scaleIfEvPT_", 10, 13, 51000);
    IN_RANGE("step") IN_RANGE("inner") gpu_launch_by_driver("triton_add");
    gpu_launch_that_fails();
  }
  launches(1);
  gpu_page(PAGING(GPU_PAGE_FAULT), 3), gpu_page(PAGING(CPU_PAGE_FAULT_COUNT), 0x4000), gpu_page(PAGING(BYTES_TRANSFER_HTOD), 65536);
  roctxMarkA("done");
  gpu_synchronize();
}

static void *launch_as(void *name) { return prctl(PR_SET_NAME, name), launches(1), NULL; }
static void *stop_range(void *id) { return roctxRangeStop((uint64_t)id), NULL; }

CASE(other_threads) {
  gpu_init();
  REPEAT(50) {
    IN_RANGE("backward") on_thread(launch_as, "pt_autograd_0");
    IN_RANGE("unrelated") on_thread(launch_as, "loader");
    uint64_t id = roctxRangeStartA("request");
    launches(2);
    on_thread(stop_range, (void *)id);
    launches(1);
  }
}

CASE(paused) {
  gpu_init();
  gpu_launch("kept", 1, 7, 20000000);
  roctxProfilerPause(0);
  launches(5);
  usleep(200000);
  roctxProfilerResume(0);
  gpu_launch("kept", 1, 7, 1000);
}

CASE(paced) {
  gpu_init();
  REPEAT(atol(argument)) gpu_launch("paced", 1, 7, 20000), gpu_synchronize(), usleep(2000);
}

CASE(back_to_back) { gpu_init(), launches(atol(argument)), gpu_synchronize(); }

CASE(graph_of_64) {
  gpu_init(), gpu_begin_capture(), launches(64), gpu_end_capture();
  REPEAT(8) gpu_launch_graph();
}

CASE(graph_of_three_sizes) {
  gpu_init(), gpu_begin_capture();
  REPEAT(3) gpu_launch("scale", 1 << 4 * turn, 7, 1000 << turn);
  gpu_end_capture();
  REPEAT(100) gpu_launch_graph();
}

static void mark_at_exit(void) { roctxMarkA("at exit"); }

CASE(ends) {
  atexit(mark_at_exit);
  gpu_init();
  launches(100);
  if (IS("lock") || IS("kill")) gpu_synchronize(), usleep(500000);
  if (IS("lock")) gpu_exit_with_lock_held();
  gpu_launch("last", 1, 7, IS("unfinished") || IS("kill") ? 60000000000 : 30000000);
  if (IS("kill")) raise(SIGKILL);
  if (IS("_exit")) _exit(0);
  if (IS("exec")) execlp("true", "true", NULL);
  if (IS("interrupt")) kill(getpid(), SIGINT);
}

CASE(forks_while_tracing) {
  gpu_init();
  REPEAT(20) {
    launches(10);
    if (!fork()) roctxMarkA("child"), turn % 2 ? exit(0) : _exit(0);
    wait(NULL);
  }
}

CASE(grandchild) {
  if (!fork()) {
    if (!fork()) gpu_init(), launches(500), _exit(0);
    wait(NULL), _exit(0);
  }
  wait(NULL);
}

CASE(two_workers) {
  REPEAT(2) if (!fork()) gpu_init(), launches(100), exit(0);
  while (wait(NULL) > 0) {}
}

CASE(killed_while_copying) {
  gpu_init();
  REPEAT(50) gpu_memset(1);
  raise(SIGKILL);
}

CASE(hostile_names) {
  static char wide[100100] = "_Z4wideI", deep[100100] = "_Z4deep";
  strcpy(memset(wide + 8, 'i', 100000) + 100000, "Evv");
  strcpy(memset(deep + 7, 'P', 100000) + 100000, "i");
  gpu_init();
  gpu_launch(wide, 1, 7, 9000), gpu_launch(deep, 1, 7, 1000), gpu_launch("\xff'\"\x1b[2J", 1, 7, 1000);
}

CASE(dropped) {
  gpu_init();
  REPEAT(7) gpu_launch_that_is_dropped();
  launches(10);
}

static long own_records;
static void lend(uint8_t **buffer, size_t *size, size_t *limit) { *buffer = calloc(1, *size = 1 << 20); }
static void ignore(void *data, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *call) {}

static void take(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size, size_t used) {
  for (CUpti_Activity *record = NULL; !cuptiActivityGetNextRecord(buffer, used, &record);) own_records++;
}

CASE(own_profiler) {
  CUpti_SubscriberHandle handle;
  if (!IS("early")) gpu_init(), launches(10);
  if (IS("after the window")) usleep(1500000);
  int status = cuptiSubscribe(&handle, ignore, NULL);
  cuptiActivityRegisterCallbacks(lend, take);
  cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
  if (IS("early")) gpu_init();
  IN_RANGE("profiled") launches(30), gpu_synchronize();
  cuptiActivityFlushAll(0);
  printf("%d %ld %d\n", status, own_records, gpu_times_finalized());
}

static void *replay_for_ever(void *unused) {
  for (;;) gpu_launch_graph(), usleep(1000);
}

CASE(graph_and_own_profiler) {
  CUpti_SubscriberHandle handle;
  gpu_init(), gpu_begin_capture(), launches(10), gpu_end_capture(), gpu_launch_graph();
  if (IS("after the window")) usleep(1500000), gpu_launch_graph();
  if (IS("beside a thread")) pthread_create(&(pthread_t){0}, NULL, replay_for_ever, NULL);
  cuptiSubscribe(&handle, ignore, NULL);
  gpu_launch_graph();
  printf("%d\n", gpu_times_finalized());
}

CASE(fault) {
  gpu_init();
  if (IS("launch_bound")) REPEAT(2000) launches(1), usleep(20);
  if (IS("idle_gpu")) REPEAT(20) {
    gpu_launch("step", 1, 7, 1000000);
    IN_RANGE("load_batch") usleep(10000);
  }
  if (IS("hot_kernel")) REPEAT(20) gpu_launch("slow", 1, 7, 20000000), launches(1);
  if (IS("pageable_copies")) REPEAT(5) gpu_copy(COPY(HTOD), MEMORY(PAGEABLE), MEMORY(DEVICE), 64 << 20, 20000000);
  if (IS("none")) {
    gpu_memset(1), usleep(200000);
    REPEAT(100) gpu_launch(&"abcdefghij"[turn % 10], 1, 7, 4000000);
  }
  gpu_synchronize();
}

static void *launch_graph(void *unused) { return gpu_launch_graph(), NULL; }

// The nth launch of each has n blocks, and 1,000 more for the second.
static void *interleave(void *count) {
  REPEAT((long)count) gpu_launch("_Z5firstPf", turn + 1, 7, 9000), gpu_launch("_ZN2ns6secondIfEEvPT_", turn + 1001, 7, 1000);
  return NULL;
}

CASE(from_cubin) { gpu_init(), gpu_load_file(argument), gpu_launch("_Z6secondPf", 1, 7, 1000), gpu_synchronize(); }

CASE(interleaved) {
  gpu_init();
  pthread_t threads[4];
  int count = IS("on threads") ? 4 : 1;
  REPEAT(count) pthread_create(&threads[turn], NULL, interleave, (void *)200);
  REPEAT(count) pthread_join(threads[turn], NULL);
  if (IS("with a collective")) gpu_launch("ncclDevKernel_AllReduce_Sum_f32_RING_LL", 1, 7, 1000);
  if (IS("with a graph")) gpu_begin_capture(), gpu_launch("node", 1, 7, 1000), gpu_end_capture(), gpu_launch_graph();
  gpu_synchronize();
  puts("ran");
  if (IS("and leaves")) _exit(0);
}

CASE(from_module) {
  gpu_init(), gpu_load_file(getenv("CUBIN"));
  REPEAT(3) gpu_launch(argument, 10, 7, 1000);
  gpu_synchronize();
}

CASE(serve) {
  if (IS("late")) UNTIL_TOLD usleep(1000);
  gpu_init();
  gpu_begin_capture(), gpu_launch("node", 1, 7, 1000), gpu_end_capture();
  if (IS("after another profiler")) cuptiActivityRegisterCallbacks(lend, take);
  if (IS("long wait")) {
    UNTIL_TOLD launches(1), usleep(1000);
    gpu_launch("slow", 1, 7, 3000000000), gpu_synchronize();
  }
  if (IS("graph that rests")) {
    UNTIL_TOLD gpu_launch_graph(), usleep(1000);
    UNTIL_TOLD launches(1), usleep(1000);
  }
  UNTIL_TOLD {
    if (IS("graph on threads")) on_thread(launch_graph, NULL);
    if (!IS("idle")) IN_RANGE("step") {
      launches(3), strstr(argument, "graph") ? gpu_launch_graph() : gpu_launch("node", 1, 7, 1000);
      gpu_memset(8), gpu_get_device(), gpu_synchronize();
    }
    usleep(1000);
  }
  CUpti_SubscriberHandle handle;
  if (IS("own profiler")) printf("%d ", cuptiSubscribe(&handle, ignore, NULL)), cuptiUnsubscribe(handle);
  printf("%d %d\n", gpu_times_finalized(), gpu_has_subscriber());
}

// It is inside a call most of the time, and so as tracing is switched.
CASE(switched) {
  gpu_init(), gpu_begin_capture(), gpu_launch("node", 1, 7, 1000), gpu_end_capture();
  UNTIL_TOLD IN_RANGE("step") {
    gpu_launch("tick", 1, 7, 5000000), IS("graph") ? gpu_launch_graph() : (void)0;
    gpu_synchronize(), work_and_tell(gpu_is_traced());
  }
  printf("%d %d\n", gpu_times_finalized(), gpu_has_subscriber());
}

static void *serve_request(void *number) {
  char name[1100];
  sprintf(name, "request %-*ld", IS("long names") ? 1000 : 1, (long)number);
  IN_RANGE(name) gpu_launch("answer", (long)number, 7, IS("long names") ? 1000 : 1000000), gpu_launch("tick", 1, 7, 1000);
  return NULL;
}

// Each request has its own name and, unless those are long, its own thread. Its first kernel has its number of blocks.
CASE(server) {
  long number = 0;
  gpu_init();
  if (IS("drops")) REPEAT(7) gpu_launch_that_is_dropped();
  IN_RANGE("serving") IN_RANGE("for ever") {
    if (IS("long names")) REPEAT(9000) serve_request((void *)++number);
    UNTIL_TOLD on_thread(serve_request, (void *)++number), work_and_tell(0), usleep(3000);
    if (IS("drops")) REPEAT(2) gpu_launch_that_is_dropped();
    gpu_synchronize(), printf("%ld\n", number);
    if (IS("crash")) usleep(300000), raise(SIGSEGV);
  }
}

// The GPU always has a second of work waiting.
CASE(deep_queue) {
  gpu_init();
  REPEAT(100) gpu_launch("slow", 1, 7, 10000000);
  UNTIL_TOLD gpu_launch("slow", 1, 7, 10000000), usleep(9000);
}
