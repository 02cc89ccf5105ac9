// Converts between the words of torchmem.h and IValues.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include "backend.h"

struct tm_tensor {
  at::Tensor tensor;
};

struct tm_result {
  tm_values values() const { return {words.data(), std::ssize(words), pointers.data(), std::ssize(pointers)}; }

  std::vector<int64_t> words;
  std::vector<void*> pointers;
  std::vector<at::Tensor> host_tensors;
  std::vector<std::unique_ptr<tm_tensor>> handles;  // ours until tm_result_values hands them over
};

namespace torchmem {

// Gives the method's stack: `self`, then each parameter's argument or default, with tensors on the lane's device.
std::vector<c10::IValue> decode_arguments(tm_lane& lane, const c10::FunctionSchema& schema, c10::IValue self,
                                          const tm_values& arguments);
c10::IValue decode_value(tm_lane& lane, const tm_values& value);

// Host tensors in the result are complete after lane.drain(). With `keep`, tensors become handles.
std::unique_ptr<tm_result> encode(tm_lane& lane, const c10::IValue& value, bool keep);

}  // namespace torchmem
