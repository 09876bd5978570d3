/* Uses `model`, which sums the rows of a matrix on several threads, in each way that the first argument can name. */

#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "model.h"

#define REQUIRE(holds) ((holds) ? (void)0 : (fprintf(stderr, "line %d\n", __LINE__), _exit(1)))
#define COLUMNS (model_ARG0_ELEMENTS / model_RESULT0_ELEMENTS)

static __typeof__(model_run) *run;

static void *call(void *seed) {
  int *matrix = malloc(model_ARG0_BYTES), *sums = malloc(model_RESULT0_BYTES);
  void *scratch = malloc(model_SCRATCH_BYTES), *results[] = {sums};
  const void *args[] = {matrix};
  for (int at = 0; at < model_ARG0_ELEMENTS; at++) matrix[at] = at / COLUMNS + (int)(size_t)seed;
  for (int repeat = 0; repeat < 5; repeat++) {
    memset(sums, 0, model_RESULT0_BYTES);
    REQUIRE(run(args, results, scratch) == 0);
    for (int row = 0; row < model_RESULT0_ELEMENTS; row++) REQUIRE(sums[row] == COLUMNS * (row + (int)(size_t)seed));
  }
  REQUIRE(run(args, results, NULL) == 1 && run(NULL, results, scratch) == 1 && run(args, NULL, scratch) == 1);
  free(matrix);
  free(sums);
  free(scratch);
  return NULL;
}

static void *call_forever(void *seed) {
  for (;;) call(seed);
  return NULL;
}

static int count_threads(void) {
  int count = 0;
  DIR *tasks = opendir("/proc/self/task");
  for (struct dirent *task; (task = readdir(tasks));) count += task->d_name[0] != '.';
  closedir(tasks);
  return count;
}

/* A thread that has been joined may still be listed for a moment. */
static int threads_become(int count) {
  for (int wait = 0; wait < 5000 && count_threads() != count; wait++) usleep(1000);
  return count_threads() == count;
}

static void *load(const char *path) {
  void *library = dlopen(path, RTLD_NOW);
  REQUIRE(library && (run = dlsym(library, "model_run")));
  return library;
}

int main(int argc, char **argv) {
  REQUIRE(argc == 4);
  int before = count_threads(), workers = atoi(argv[3]) - 1, status;
  void *library = load(argv[2]);
  pthread_t callers[6];
  if (!strcmp(argv[1], "callers")) {
    for (size_t n = 0; n < 6; n++) REQUIRE(!pthread_create(callers + n, NULL, call, (void *)n));
    for (size_t n = 0; n < 6; n++) pthread_join(callers[n], NULL);
    REQUIRE(threads_become(before + workers));
  } else if (!strcmp(argv[1], "unloading")) {
    for (size_t n = 0; n < 6; n++, library = load(argv[2])) {
      call((void *)n);
      REQUIRE(threads_become(before + workers));
      if (n == 5) usleep(100000); /* for the workers to fall asleep */
      REQUIRE(!dlclose(library) && !dlopen(argv[2], RTLD_NOW | RTLD_NOLOAD) && threads_become(before));
    }
    REQUIRE(!dlclose(library));
    if (!fork()) exit(0); /* which would crash if the library had left its handler behind */
    REQUIRE(wait(&status) > 0 && status == 0);
  } else if (!strcmp(argv[1], "fork")) {
    call(NULL);
    if (!fork()) {
      call((void *)1);
      REQUIRE(threads_become(1 + workers));
      exit(0);
    }
    REQUIRE(wait(&status) > 0 && status == 0);
    call((void *)2);
  } else {
    REQUIRE(!strcmp(argv[1], "exit") && !pthread_create(callers, NULL, call_forever, NULL));
    usleep(20000);
  }
  return 0;
}
