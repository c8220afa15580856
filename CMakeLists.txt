# One project, driven three ways: setup.py builds the parts that need no torch, pgsim's first use
# builds the rest, and a plain configure builds everything with the tests.
cmake_minimum_required(VERSION 3.24)
project(pgsim LANGUAGES CXX)

option(PGSIM_WITH_TORCH "Build the parts that need torch and the vendors' headers" ON)
option(PGSIM_WITH_TESTS "Build cpp_tests" ON)
option(PGSIM_WERROR "Treat warnings as errors" OFF)
set(PGSIM_PREBUILT "" CACHE PATH "Folder with the parts that need no torch, if they are built")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
add_compile_options(-Wall -Wextra $<$<BOOL:${PGSIM_WERROR}>:-Werror>)
include_directories(csrc)
find_package(Threads REQUIRED)

file(GLOB PGSIM_CORE_SOURCES CONFIGURE_DEPENDS csrc/core/*.cpp)
if(PGSIM_PREBUILT)
  add_library(pgsim_core SHARED IMPORTED)
  set_target_properties(pgsim_core PROPERTIES IMPORTED_LOCATION ${PGSIM_PREBUILT}/libpgsim_core.so)
else()
  add_library(pgsim_core SHARED ${PGSIM_CORE_SOURCES})
  target_compile_options(pgsim_core PRIVATE -O2 -ftree-vectorize)
  target_link_libraries(pgsim_core PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  set_target_properties(pgsim_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

  add_library(pgsim_preload MODULE csrc/preload/exits.cpp)
  target_compile_options(pgsim_preload PRIVATE -O2 -fno-exceptions)
  target_link_options(pgsim_preload PRIVATE LINKER:--as-needed)
  target_link_libraries(pgsim_preload PRIVATE ${CMAKE_DL_LIBS})
endif()

if(PGSIM_WITH_TORCH)
  include(cmake/torch_parts.cmake)
endif()

if(PGSIM_WITH_TESTS)
  enable_testing()
  add_subdirectory(cpp_tests)
endif()
