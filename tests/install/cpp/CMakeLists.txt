# A user's project. It takes Muster from an install, or from the git URL in MUSTER_URL.
cmake_minimum_required(VERSION 3.25)
project(MusterUser LANGUAGES CXX)

if(MUSTER_URL)
  include(FetchContent)
  FetchContent_Declare(Muster GIT_REPOSITORY ${MUSTER_URL} GIT_TAG main)
  FetchContent_MakeAvailable(Muster)
else()
  find_package(Muster 0.1 REQUIRED)
endif()

add_executable(train train.cc)
target_link_libraries(train PRIVATE muster::muster)
