// Handlers for XLA's typed FFI, one for each thing that a handler may use.
#include <algorithm>
#include <atomic>
#include <cstdint>
#include <string>
#include <thread>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;
using Floats = ffi::Buffer<ffi::F32>;
using FloatsOut = ffi::ResultBuffer<ffi::F32>;
using IntsOut = ffi::ResultBuffer<ffi::S32>;

// Each element times `scale`, plus its place in memory, and the sizes that it was told.
static ffi::Error Numbered(Floats x, float scale, FloatsOut y, IntsOut sizes) {
  if (scale < 0) return ffi::Error::InvalidArgument("the scale is negative");
  for (size_t n = 0; n < x.element_count(); ++n) y->typed_data()[n] = scale * x.typed_data()[n] + n;
  std::copy(x.dimensions().begin(), x.dimensions().end(), sizes->typed_data());
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(numbered, Numbered,
                              ffi::Ffi::Bind().Arg<Floats>().Attr<float>("scale").Ret<Floats>().Ret<ffi::Buffer<ffi::S32>>());

// It writes only the first element, and so needs its result to be its first operand.
static ffi::Error Bump(Floats x, Floats by, FloatsOut y) {
  if (x.typed_data() != y->typed_data()) return ffi::Error::Internal("not in place");
  y->typed_data()[0] += 1;
  y->typed_data()[0] += by.typed_data()[0];
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(bump, Bump, ffi::Ffi::Bind().Arg<Floats>().Arg<Floats>().Ret<Floats>());

static ffi::Error Attributes(ffi::Dictionary all, FloatsOut y) {
  auto inner = all.get<ffi::Dictionary>("inner").value();
  auto text = all.get<std::string_view>("text").value();
  auto many = all.get<ffi::Span<const double>>("many").value();
  const float found[] = {
      float(all.get<int8_t>("Small").value()), float(all.get<uint64_t>("large").value() >> 60),
      float(all.get<bool>("flag").value()), float(inner.get<double>("half").value()),
      float(text.size()), float(uint8_t(text.back())), float(many.size()), float(many[many.size() - 1]),
      float(all.get<ffi::Span<const int32_t>>("none").value().size()),
      all.get<ffi::Span<const float>>("odd").value()[0]};
  std::copy(std::begin(found), std::end(found), y->typed_data());
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(attributes, Attributes, ffi::Ffi::Bind().Attrs().Ret<Floats>());

// Reverses by way of scratch memory.
static ffi::Error Reverse(ffi::ScratchAllocator scratch, Floats x, FloatsOut y) {
  auto* room = static_cast<float*>(scratch.Allocate(x.size_bytes(), 4096).value_or(nullptr));
  if (!room || reinterpret_cast<uintptr_t>(room) % 4096) return ffi::Error::Internal("no aligned scratch");
  std::copy_n(x.typed_data(), x.element_count(), room);
  std::reverse_copy(room, room + x.element_count(), y->typed_data());
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(reverse, Reverse, ffi::Ffi::Bind().Ctx<ffi::ScratchAllocator>().Arg<Floats>().Ret<Floats>());

// A task for each element, all of which end after this function has returned. The first few wait for each other.
static ffi::Future Squares(ffi::ThreadPool pool, Floats x, FloatsOut y, IntsOut threads) {
  const int64_t count = x.element_count(), together = std::min(count, pool.num_threads());
  *threads->typed_data() = pool.num_threads();
  ffi::CountDownPromise promise(count);
  ffi::Future future(promise);
  auto started = std::make_shared<std::atomic<int64_t>>(0);
  for (int64_t n = 0; n < count; ++n) {
    pool.Schedule([=, in = x.typed_data(), out = y->typed_data()]() mutable {
      for (++*started; *started < together;) std::this_thread::yield();
      out[n] = in[n] * in[n];
      promise.CountDown(in[n] < 0 ? ffi::Error::InvalidArgument("a task failed") : ffi::Error::Success());
    });
  }
  return future;
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(squares, Squares,
                              ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Arg<Floats>().Ret<Floats>().Ret<ffi::Buffer<ffi::S32>>());

extern "C" { int live_counters = 0; }
struct Counter {
  static ffi::TypeId id;
  explicit Counter(int32_t first) : next(first) { ++live_counters; }
  ~Counter() { --live_counters; }
  int32_t next;
};
ffi::TypeId Counter::id = {};
extern "C" void* counter_id() { return &Counter::id; }
extern "C" void* counter_info() {
  static auto info = ffi::MakeTypeInfo<Counter>();
  return &info;
}

static ffi::ErrorOr<std::unique_ptr<Counter>> NewCounter(int32_t first) {
  if (first < 0) return ffi::Unexpected(ffi::Error::InvalidArgument("cannot count from there"));
  return std::make_unique<Counter>(first);
}
static ffi::Error Count(Counter* counter, IntsOut y) {
  *y->typed_data() = counter->next++;
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(new_counter, NewCounter, ffi::Ffi::BindInstantiate().Attr<int32_t>("first"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(count, Count, ffi::Ffi::Bind().Ctx<ffi::State<Counter>>().Ret<ffi::Buffer<ffi::S32>>());

static ffi::Error WhichRun(ffi::RunId run, int32_t device, IntsOut y) {
  y->typed_data()[0] = run.run_id, y->typed_data()[1] = device;
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(which_run, WhichRun,
                              ffi::Ffi::Bind().Ctx<ffi::RunId>().Ctx<ffi::DeviceOrdinal>().Ret<ffi::Buffer<ffi::S32>>());

static ffi::Error OnAStream(void*, IntsOut) { return ffi::Error::Success(); }
XLA_FFI_DEFINE_HANDLER_SYMBOL(on_a_stream, OnAStream,
                              ffi::Ffi::Bind().Ctx<ffi::PlatformStream<void*>>().Ret<ffi::Buffer<ffi::S32>>());

// XLA's original interface.
extern "C" void twice(float* out, const float** in) { *out = 2 * *in[0]; }
