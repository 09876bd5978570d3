/* runner LIBRARY FUNCTION SCRATCH_BYTES ARG_COUNT BYTES...
 *
 * Reads the arguments from standard input, calls an exported program twice, and writes the results to standard output.
 * Each array ends at a page that cannot be touched, so it has no more alignment than its size gives it. The arguments
 * cannot be written, and everything else starts as rubbish. */

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef int Run(const void *const *, void *const *, void *);

static void require(int holds, const char *what) {
  if (!holds) {
    fprintf(stderr, "%s\n", what);
    exit(1);
  }
}

static void *before_a_fence(size_t bytes, int is_argument) {
  size_t page = sysconf(_SC_PAGESIZE), whole = (bytes + page - 1) / page * page;
  char *start = mmap(NULL, whole + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(start != MAP_FAILED && !mprotect(start + whole, page, PROT_NONE), "no memory");
  char *array = start + whole - bytes;
  if (is_argument && bytes) {
    require(fread(array, 1, bytes, stdin) == bytes, "too little input");
    require(!mprotect(start, whole, PROT_READ), "cannot protect an argument");
  }
  return array;
}

int main(int argc, char **argv) {
  void *library = dlopen(argv[1], RTLD_NOW);
  require(library != NULL, dlerror());
  Run *run = (Run *)dlsym(library, argv[2]);
  require(run != NULL, "no such function");
  size_t scratch_bytes = atoll(argv[3]);
  int args = atoi(argv[4]), count = argc - 5;
  char **sizes = argv + 5;
  void **arrays = calloc(count + 1, sizeof *arrays);
  for (int n = 0; n < count; n++) arrays[n] = before_a_fence(atoll(sizes[n]), n < args);
  char *scratch = before_a_fence(scratch_bytes + 16, 0); /* 16 bytes short of a cache line, as malloc's may be */

  for (int call = 0; call < 2; call++) {
    memset(scratch, call ? 0xFF : 0x5A, scratch_bytes);
    for (int n = args; n < count; n++) memset(arrays[n], call ? 0xFF : 0x5A, atoll(sizes[n]));
    require(run((const void *const *)arrays, arrays + args, scratch) == 0, "the call failed");
    for (int n = args; n < count; n++) fwrite(arrays[n], 1, atoll(sizes[n]), stdout);
  }
  return dlclose(library);
}
