// A rocprofiler-sdk tool that asks for what the agent does for kernels and HIP calls, and does nothing with it.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { HIP_RUNTIME = 5, CODE_OBJECT = 10, DISPATCH = 11, HIP_STREAM = 20, LOSSLESS = 2, BYTES = 128 << 10 };

#define SDK(name, ...) \
  if (((int (*)())dlsym(sdk, "rocprofiler_" #name))(__VA_ARGS__)) fputs(#name " failed\n", stderr), _Exit(1)

static int nothing(void) { return 0; }

static int initialize(void) {
  void *sdk = dlopen("librocprofiler-sdk.so.1", RTLD_NOW | RTLD_NOLOAD);
  uint64_t steady = 0, context = 0, buffer = 0;
  SDK(create_context, &steady);
  SDK(configure_callback_tracing_service, steady, CODE_OBJECT, NULL, (size_t)0, nothing, NULL);
  SDK(start_context, steady);
  SDK(create_context, &context);
  SDK(create_buffer, context, (size_t)BYTES, (size_t)BYTES / 4 * 3, LOSSLESS, nothing, NULL, &buffer);
  SDK(configure_buffer_tracing_service, context, DISPATCH, NULL, (size_t)0, buffer);
  SDK(configure_callback_tracing_service, context, HIP_RUNTIME, NULL, (size_t)0, nothing, NULL);
  SDK(configure_callback_tracing_service, context, HIP_STREAM, NULL, (size_t)0, nothing, NULL);
  SDK(configure_external_correlation_id_request_service, context, (int[]){DISPATCH}, (size_t)1, nothing, NULL);
  SDK(start_context, context);
  return 0;
}

void *rocprofiler_configure(void) {
  static void *tool[] = {(void *)32, initialize, nothing, NULL};
  return tool;
}
