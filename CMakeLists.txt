# Builds libtorchmem.so, the shim between Go and libtorch. `torchmem setup` finds the paths and runs this.
#
# find_package(Torch) is avoided on purpose: with a CUDA libtorch it demands nvcc and a whole toolkit, which wheels do
# not ship. The shim's kernels are PTX, so the host compiler and a few CUDA headers are enough.
cmake_minimum_required(VERSION 3.16)
set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type")
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG" CACHE STRING "Flags of release builds")
project(torchmem LANGUAGES CXX)

set(TORCHMEM_TORCH_INCLUDE_DIR "" CACHE PATH "The folder that holds libtorch's torch/, ATen/ and c10/")
set(TORCHMEM_TORCH_LIB_DIR "" CACHE PATH "The folder that holds libtorch_cpu.so")
set(TORCHMEM_CUDA_INCLUDE_DIRS "" CACHE STRING "The folders with cuda.h, cuda_runtime.h and crt/; empty for CPU only")
set(TORCHMEM_UNITS "" CACHE STRING "How many translation units to merge the sources into; empty for min(cores, 4)")
option(TORCHMEM_CHECK "Compile with warnings as errors and do not link, so that a CPU libtorch can check CUDA code" OFF)
option(TORCHMEM_ASAN "Instrument the shim with AddressSanitizer; `make asan` shows how to run it" OFF)

if(NOT EXISTS "${TORCHMEM_TORCH_INCLUDE_DIR}/c10" OR NOT EXISTS "${TORCHMEM_TORCH_LIB_DIR}/libtorch_cpu.so")
  message(FATAL_ERROR "Set TORCHMEM_TORCH_INCLUDE_DIR and TORCHMEM_TORCH_LIB_DIR, or run `torchmem setup`.")
endif()

file(GLOB sources CONFIGURE_DEPENDS csrc/*.cpp)
set(torch_libraries torch_cpu c10)
if(TORCHMEM_CUDA_INCLUDE_DIRS)
  file(GLOB cuda_sources CONFIGURE_DEPENDS csrc/cuda/*.cpp)
  list(APPEND sources ${cuda_sources})
  list(APPEND torch_libraries torch_cuda c10_cuda)
endif()

if(TORCHMEM_CHECK)
  add_library(torchmem OBJECT ${sources})
  target_compile_options(torchmem PRIVATE -Wall -Wextra -Werror)
else()
  add_library(torchmem SHARED ${sources})
  list(TRANSFORM torch_libraries REPLACE "(.+)" "${TORCHMEM_TORCH_LIB_DIR}/lib\\1.so")
  # --no-as-needed: torch_cuda registers its kernels when it is loaded, whether or not the shim names a symbol of it.
  # --disable-new-dtags: RPATH, unlike RUNPATH, outranks LD_LIBRARY_PATH. The shim thus gets the libtorch that it was
  # compiled against, and conda's libstdc++, which is newer than the system's.
  target_link_options(torchmem PRIVATE LINKER:--no-as-needed LINKER:--disable-new-dtags)
  target_link_libraries(torchmem PRIVATE ${torch_libraries} ${CMAKE_DL_LIBS})
  set_target_properties(torchmem PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "${TORCHMEM_TORCH_LIB_DIR}")
  # The CUDA build leaves cudart's symbols undefined, to be bound to the very copy that libtorch loads.
  if(NOT TORCHMEM_CUDA_INCLUDE_DIRS)
    target_link_options(torchmem PRIVATE LINKER:--no-undefined)
  endif()
endif()

if(TORCHMEM_ASAN)
  # -O1 and line tables alone keep the build near its usual time.
  target_compile_options(torchmem PRIVATE -fsanitize=address -fno-omit-frame-pointer -O1 -g1)
  target_compile_definitions(torchmem PRIVATE TORCHMEM_ASAN)
  target_link_options(torchmem PRIVATE -fsanitize=address)
endif()

find_package(Threads REQUIRED)
target_link_libraries(torchmem PRIVATE Threads::Threads)
target_include_directories(torchmem PRIVATE csrc)
target_include_directories(torchmem SYSTEM PRIVATE
  "${TORCHMEM_TORCH_INCLUDE_DIR}" "${TORCHMEM_TORCH_INCLUDE_DIR}/torch/csrc/api/include" ${TORCHMEM_CUDA_INCLUDE_DIRS})
if(TORCHMEM_CUDA_INCLUDE_DIRS)
  target_compile_definitions(torchmem PRIVATE TORCHMEM_CUDA C10_CUDA_NO_CMAKE_CONFIGURE_FILE)
endif()

# Parsing libtorch's headers takes most of the time of each translation unit, so there is one unit a core. Past four,
# another unit costs a gigabyte or two of memory and saves next to nothing.
if(NOT TORCHMEM_UNITS)
  cmake_host_system_information(RESULT TORCHMEM_UNITS QUERY NUMBER_OF_LOGICAL_CORES)
  if(TORCHMEM_UNITS GREATER 4)
    set(TORCHMEM_UNITS 4)
  endif()
endif()
list(LENGTH sources source_count)
math(EXPR batch_size "(${source_count} + ${TORCHMEM_UNITS} - 1) / ${TORCHMEM_UNITS}")

set_target_properties(torchmem PROPERTIES
  CXX_STANDARD 20
  CXX_STANDARD_REQUIRED ON
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON
  UNITY_BUILD ON
  UNITY_BUILD_BATCH_SIZE ${batch_size})
