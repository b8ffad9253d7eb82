# The simulator: see docs/simulator.md.
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
include_directories(${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/csrc/cuda
                    ${PROJECT_SOURCE_DIR}/kernels/cuda/internal/nccl)
include_directories(SYSTEM ${CUDA_INCLUDE})
add_compile_options(-Wall -Wextra)
# A Go process has no C++ runtime, and a preloaded ASan cannot throw through one that comes later.
add_link_options(-static-libstdc++ -static-libgcc)

set(conformance_dir ${PROJECT_SOURCE_DIR}/csrc/cuda/test)
add_subdirectory(${conformance_dir} conformance)

if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  message(STATUS "The simulator needs x86-64, so its targets are left out")
  return()
endif()

file(GLOB cublaslt_sources CONFIGURE_DEPENDS cublaslt/*.cc)
file(GLOB driver_sources CONFIGURE_DEPENDS *.cc simt/*.cc driver/*.cc)

# simt/trap.cc handles a failed alignment check.
set(kernel_flags -fsanitize=alignment -fno-sanitize-recover=alignment -Wno-unknown-pragmas)

# Wraps CUDA sources as C++, each in a namespace of its own, as they are in the fatbin. Those whose names
# start with the same word share a file, since the headers take longer to compile than most kernels.
function(wrap_kernels result)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "HEADERS;SOURCES")
  list(TRANSFORM arg_HEADERS REPLACE ".+" "#include \"\\0\"\n")
  list(JOIN arg_HEADERS "" includes)
  set(families "")
  foreach(source IN LISTS arg_SOURCES)
    cmake_path(GET source STEM name)
    string(REGEX REPLACE "_.*" "" family ${name})
    list(APPEND families ${family})
    string(APPEND text_of_${family} "namespace ${name}_variant {\n#include \"${source}\"\n}\n")
  endforeach()
  list(REMOVE_DUPLICATES families)
  set(wrappers "")
  foreach(family IN LISTS families)
    set(wrapper ${CMAKE_CURRENT_BINARY_DIR}/kernels/${family}.cc)
    file(CONFIGURE OUTPUT ${wrapper} CONTENT "${includes}${text_of_${family}}")
    list(APPEND wrappers ${wrapper})
  endforeach()
  set_source_files_properties(${wrappers} PROPERTIES COMPILE_OPTIONS "${kernel_flags}")
  set(${result} ${wrappers} PARENT_SCOPE)
endfunction()

wrap_kernels(variants HEADERS ${CUDA_HEADERS} SOURCES ${CUDA_VARIANTS})
wrap_kernels(conformance_kernels HEADERS ptx.cuh ${conformance_dir}/conformance.h
             SOURCES ${conformance_dir}/conformance.cu)

set(library_options -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map -Wl,-z,defs -Wl,-z,nodelete)

# Adds the target `name`, which fills the folder of that name. The other arguments are compiler flags.
function(add_simulator name)
  add_library(${name}-flags INTERFACE)
  target_compile_definitions(${name}-flags INTERFACE TACHO_SIMULATOR)
  set(flags -march=x86-64-v3 -g1 -fno-strict-aliasing -fno-math-errno -fno-semantic-interposition ${ARGN})
  target_compile_options(${name}-flags INTERFACE ${flags})
  target_link_options(${name}-flags INTERFACE ${ARGN})

  add_library(${name}-driver OBJECT EXCLUDE_FROM_ALL ${driver_sources})
  target_link_libraries(${name}-driver PUBLIC ${name}-flags)

  add_library(${name}-cuda SHARED EXCLUDE_FROM_ALL ${variants} ${conformance_kernels})
  target_link_libraries(${name}-cuda PRIVATE ${name}-driver)
  set_target_properties(${name}-cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

  add_library(${name}-matmul OBJECT EXCLUDE_FROM_ALL ${cublaslt_sources})
  target_link_libraries(${name}-matmul PUBLIC ${name}-flags)

  add_library(${name}-cublasLt SHARED EXCLUDE_FROM_ALL)
  target_link_libraries(${name}-cublasLt PRIVATE ${name}-matmul ${name}-cuda)
  set_target_properties(${name}-cublasLt PROPERTIES OUTPUT_NAME cublasLt SOVERSION 13 INSTALL_RPATH $ORIGIN)

  foreach(library ${name}-cuda ${name}-cublasLt)
    set_target_properties(${library} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${name})
    target_link_options(${library} PRIVATE ${library_options})
  endforeach()

  # tacho compiles users' files with these scripts.
  list(APPEND flags ${kernel_flags})
  list(JOIN flags " " flags)
  foreach(script host-compiler nvcc)
    configure_file(${script}.in ${PROJECT_BINARY_DIR}/${name}/${script} @ONLY USE_SOURCE_PERMISSIONS)
  endforeach()
  add_custom_target(${name})
  add_dependencies(${name} ${name}-cuda ${name}-cublasLt)
endfunction()

add_simulator(sim -O2)
add_simulator(sim-asan -O1 -fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all
              -fno-omit-frame-pointer --param=asan-use-after-return=0)

# The stand-in for NCCL. The sanitizers would see little in it, so only `sim` has it.
file(GLOB nccl_sources CONFIGURE_DEPENDS nccl/*.cc)
add_library(sim-collectives OBJECT EXCLUDE_FROM_ALL ${nccl_sources})
target_link_libraries(sim-collectives PUBLIC sim-flags)
add_library(sim-nccl SHARED EXCLUDE_FROM_ALL)
target_link_libraries(sim-nccl PRIVATE sim-collectives sim-cuda)
set_target_properties(sim-nccl PROPERTIES OUTPUT_NAME nccl SOVERSION 2 INSTALL_RPATH $ORIGIN
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sim)
target_link_options(sim-nccl PRIVATE ${library_options})
add_dependencies(sim sim-nccl)

add_library(nvtx-recorder MODULE EXCLUDE_FROM_ALL nvtx/recorder.cc)
set_target_properties(nvtx-recorder PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sim CXX_VISIBILITY_PRESET hidden)
target_compile_options(nvtx-recorder PRIVATE -Wno-cast-function-type)
target_link_options(nvtx-recorder PRIVATE -Wl,--exclude-libs,ALL)
add_dependencies(sim nvtx-recorder)

add_subdirectory(test)
