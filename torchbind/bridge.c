#include "bridge.h"

#include <string.h>

void* tm_library;

static tm_error* new_error(const char* first, const char* second) {
  tm_error* error = malloc(sizeof(tm_error) + strlen(first) + strlen(second) + 1);
  if (error == NULL) abort();
  error->kind = TM_FAILED;
  error->message = strcat(strcpy((char*)(error + 1), first), second);
  return error;
}

void* tm_missing(const char* name) { return new_error("the shim has no ", name); }

tm_error* tm_open(const char* path) {
  tm_library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  return tm_library == NULL ? new_error("", dlerror()) : NULL;
}
