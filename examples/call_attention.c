/* Calls attention.hlo from C, with no Python:
 *
 *   fusewright export examples/attention.hlo -o attention.o
 *   cc -I. examples/call_attention.c attention.o -lm -lpthread -o call_attention
 *   ./call_attention
 */

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "attention.h"

static float *wave(size_t count, double pace) {
  float *array = malloc(count * sizeof *array);
  for (size_t at = 0; array && at < count; at++) array[at] = (float)sin(pace * (double)at);
  return array;
}

int main(void) {
  float *query = wave(attention_ARG0_ELEMENTS, 0.1);
  float *key = wave(attention_ARG1_ELEMENTS, 0.11);
  float *value = wave(attention_ARG2_ELEMENTS, 0.001);
  float *output = malloc(attention_RESULT0_BYTES);
  void *scratch = malloc(attention_SCRATCH_BYTES);
  if (!query || !key || !value || !output || !scratch) return 1;

  const void *args[attention_ARG_COUNT] = {query, key, value};
  void *results[attention_RESULT_COUNT] = {output};
  if (attention_run(args, results, scratch) != 0) return 1;

  const size_t dims[attention_RESULT0_RANK] = attention_RESULT0_DIMS;
  for (size_t head = 0; head < dims[0]; head++) printf("%.6f\n", output[head * dims[1] * dims[2]]);

  free(query);
  free(key);
  free(value);
  free(output);
  free(scratch);
  return 0;
}
