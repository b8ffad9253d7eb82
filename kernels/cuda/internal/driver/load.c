// go:build cuda

// Lets the program start with no driver. It is linked against an empty libcuda.a,
// and the dynamic linker finds each of the driver's functions at its first call.
#define _GNU_SOURCE
#include <dlfcn.h>

// gorgonia.org/cu calls this as the program starts, and exits if it fails.
__attribute__((visibility("hidden"))) int cuInit(unsigned flags) { return 0; }

// Loads the driver and returns the status of its own cuInit, or -1 and what went wrong.
int tacho_load_driver(const char **problem) {
  void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_GLOBAL);
  int (*init)(unsigned) = driver ? (int (*)(unsigned))dlsym(driver, "cuInit") : 0;
  *problem = init ? 0 : dlerror();
  return init ? init(0) : -1;
}

// Returns the file of the driver that was loaded.
const char *tacho_driver_path(void) {
  Dl_info found;
  return dladdr(dlsym(RTLD_DEFAULT, "cuDriverGetVersion"), &found) ? found.dli_fname : "";
}
