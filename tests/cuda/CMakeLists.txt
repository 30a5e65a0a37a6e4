# What tests the CUDA back end without a GPU; docs/gpu.md says how far that goes. The programs lie
# beside the plug-in, so that they find it.
if(NOT TARGET netkiln_cuda)
  add_test(NAME test_cuda COMMAND ${CMAKE_COMMAND} -E echo "skipped: ${KILN_CUDA_ABSENCE}")
  set_tests_properties(test_cuda PROPERTIES SKIP_REGULAR_EXPRESSION "skipped")
  return()
endif()

include_directories(SYSTEM ${KILN_CUDA_INCLUDE_DIRS})
find_library(KILN_NVRTC nvrtc HINTS ${KILN_nvrtc_INCLUDE_DIR}/.. PATH_SUFFIXES lib64 lib)
find_library(KILN_CUDNN cudnn HINTS ${KILN_cudnn_graph_INCLUDE_DIR}/.. PATH_SUFFIXES lib64 lib)

# Puts links to the target in FOLDER, under the names of the libraries that it stands for.
function(stand_in target folder)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  foreach(name ${ARGN})
    file(CREATE_LINK ../lib${target}.so ${CMAKE_CURRENT_BINARY_DIR}/${folder}/${name} SYMBOLIC)
  endforeach()
  # Its coroutines and the real cuDNN are more than a sanitizer can follow.
  target_compile_options(${target} PRIVATE -fno-sanitize=all)
  target_link_libraries(${target} PRIVATE Threads::Threads ${CMAKE_DL_LIBS} m)
  target_link_options(${target} PRIVATE LINKER:-Bsymbolic)
endfunction()

set(cudnn_files libcudnn.so.9 libcudnn_graph.so.9 libcudnn_heuristic.so.9
                libcudnn_engines_precompiled.so.9)
file(GLOB fake_sources CONFIGURE_DEPENDS fake/*.c)
add_library(fake_cuda MODULE ${fake_sources})
stand_in(fake_cuda driver libcuda.so.1)
stand_in(fake_cuda libraries ${cudnn_files} libcublasLt.so.${KILN_CUDA_MAJOR}
         libnvrtc.so.${KILN_CUDA_MAJOR} libnvrtc-builtins.so.0.0)

if(KILN_CUDNN)
  add_library(deviceless_cudnn MODULE deviceless_cudnn.c)
  target_compile_definitions(deviceless_cudnn PRIVATE REAL_CUDNN="${KILN_CUDNN}")
  stand_in(deviceless_cudnn deviceless ${cudnn_files})
endif()

add_executable(check_gpu check_gpu.c)
target_include_directories(check_gpu PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(check_gpu PRIVATE netkiln_static ${KILN_DEPENDENCIES})

add_executable(test_cuda test_cuda.c)
target_link_libraries(test_cuda PRIVATE test_support)
add_test(NAME test_cuda COMMAND test_cuda)
set(here ${CMAKE_CURRENT_BINARY_DIR})
set_tests_properties(test_cuda PROPERTIES ENVIRONMENT
                     "LD_LIBRARY_PATH=${here}/driver;KILN_CUDA_PATH=${here}/libraries")

set_target_properties(check_gpu test_cuda PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_dependencies(test_cuda netkiln_cuda fake_cuda)
add_dependencies(check_gpu netkiln_cuda)

if(KILN_NVRTC)
  file(MAKE_DIRECTORY ${here}/nvrtc)
  file(CREATE_LINK ${KILN_NVRTC} ${here}/nvrtc/libnvrtc.so.${KILN_CUDA_MAJOR} SYMBOLIC)
  get_filename_component(folder ${KILN_NVRTC} DIRECTORY)
  file(GLOB builtins ${folder}/libnvrtc-builtins.so.*)
  foreach(library ${builtins})
    get_filename_component(name ${library} NAME)
    file(CREATE_LINK ${library} ${here}/nvrtc/${name} SYMBOLIC)
  endforeach()
  add_executable(compile_kernels compile_kernels.c $<TARGET_OBJECTS:netkiln_cuda_lowering>)
  target_include_directories(compile_kernels PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(compile_kernels PRIVATE netkiln_static ${KILN_DEPENDENCIES} ${KILN_NVRTC})
endif()
