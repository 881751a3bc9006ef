// Calls a tool as Kokkos does.
#include "cases.h"
#include <dlfcn.h>

#define TOOL(name, ...) ((void (*)())dlsym(tool, "kokkosp_" #name))(__VA_ARGS__)

CASE(kernels) {
  void *tool = dlopen(getenv("KOKKOS_TOOLS_LIBS"), RTLD_NOW);
  uint64_t id;
  uint32_t section;
  TOOL(create_profile_section, "solve", &section), TOOL(start_profile_section, section);
  TOOL(push_profile_region, "step");
  REPEAT(2) TOOL(begin_parallel_for, "axpy", 0, &id), TOOL(end_parallel_for, id);
  TOOL(pop_profile_region), TOOL(stop_profile_section, section), TOOL(destroy_profile_section, section);
}
