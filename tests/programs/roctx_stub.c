// The libroctx64 that a program links when no profiler is there. Its symbols are versioned, as AMD's are.
#define NOTHING(name) \
  long name(void) { return 0; }

NOTHING(roctxRangePushA)
NOTHING(roctxRangePop)
NOTHING(roctxRangeStartA)
NOTHING(roctxRangeStop)
NOTHING(roctxMarkA)
NOTHING(roctxNameOsThread)
NOTHING(roctxGetThreadId)
NOTHING(roctxProfilerPause)
NOTHING(roctxProfilerResume)
