// Defines each function of torchmem.h as a call into a shim that is opened at run time.
#include <dlfcn.h>
#include <stdlib.h>

extern void* tm_library;

// The error for a function that this build of the shim lacks.
void* tm_missing(const char* name);

#define TM_API(name, parameters, names)                                          \
  static inline tm_error* name parameters {                                      \
    static void* cached;                                                         \
    void* symbol = __atomic_load_n(&cached, __ATOMIC_RELAXED);                   \
    if (symbol == NULL) {                                                        \
      if ((symbol = dlsym(tm_library, #name)) == NULL) return tm_missing(#name); \
      __atomic_store_n(&cached, symbol, __ATOMIC_RELAXED);                       \
    }                                                                            \
    return ((__typeof__(&name))symbol)names;                                     \
  }

#include "../csrc/torchmem.h"

// Opens the shim. It is one call because dlerror's message belongs to the thread.
tm_error* tm_open(const char* path);
