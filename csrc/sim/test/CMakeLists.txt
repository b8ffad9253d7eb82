# The simulator's tests. They link its parts with kernels of their own.
wrap_kernels(probes HEADERS ptx.cuh test/probe.h SOURCES ${CMAKE_CURRENT_SOURCE_DIR}/probes.cu)
add_custom_target(sim-tests)
add_dependencies(sim-tests sim conformance)

function(add_sim_test name simulator)
  add_executable(${name} EXCLUDE_FROM_ALL harness.cc ${ARGN})
  target_link_libraries(${name} PRIVATE ${simulator}-driver)
  add_dependencies(sim-tests ${name})
  add_test(NAME ${name} COMMAND ${name})
endfunction()

set(cases kernel_test.cc ordering_test.cc driver_test.cc)
set_source_files_properties(harness.cc cublaslt_test.cc nccl_test.cc cute_test.cc ${cases}
                            PROPERTIES COMPILE_OPTIONS -O0)

add_sim_test(sim-test sim ${cases} ${probes} cublaslt_test.cc nccl_test.cc numbers_test.cc)
target_link_libraries(sim-test PRIVATE sim-matmul sim-collectives)
add_sim_test(sim-asan-test sim-asan ${cases} ${probes})

set(CUTLASS_HOME "" CACHE PATH "CUTLASS, for the test of the fragment layouts")
if(CUTLASS_HOME)
  if(NOT EXISTS ${CUTLASS_HOME}/include/cute/tensor.hpp)
    message(FATAL_ERROR "CUTLASS_HOME is ${CUTLASS_HOME}, which has no include/cute/tensor.hpp")
  endif()
  wrap_kernels(fragments HEADERS ptx.cuh ${conformance_dir}/conformance.h SOURCES ${conformance_dir}/conformance.cu)
  add_sim_test(sim-cute-test sim cute_test.cc ${fragments})
  target_include_directories(sim-cute-test SYSTEM PRIVATE ${CUTLASS_HOME}/include ${CUDA_INCLUDE}/cccl)
endif()

# Runs the conformance program on the simulator. Given a pattern, it must print that instead of passing.
function(add_conformance_test name settings)
  add_test(NAME ${name} COMMAND conformance ${PROJECT_BINARY_DIR}/conformance/conformance.fatbin)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/sim;${settings}")
  if(ARGN)
    set_tests_properties(${name} PROPERTIES PASS_REGULAR_EXPRESSION ${ARGN})
  endif()
endfunction()

add_conformance_test(conformance-sm90 "TACHO_SIM_ARCH=90")
add_conformance_test(conformance-sm80 "TACHO_SIM_ARCH=80;TACHO_SIM_ORDER=forward")
add_conformance_test(conformance-sm86 "TACHO_SIM_ARCH=86;TACHO_SIM_ORDER=backward")
add_conformance_test(conformance-sm75 "TACHO_SIM_ARCH=75" "CUDA_ERROR_NO_BINARY_FOR_GPU")
add_conformance_test(conformance-can-fail "TACHO_SIM_SKIP=conformance_" "^device: [^\n]*\n(FAIL [^\n]*\n)+$")
