# What `make wheel` has the Python build configure: it packs MUSTER_PROGRAM and MUSTER_MODULE, and
# compiles nothing.
cmake_minimum_required(VERSION 3.25)
project(MusterWheel LANGUAGES NONE)

include(../Wheel.cmake)
add_custom_target(muster)
add_custom_target(muster_python)
muster_install_for_wheel(${MUSTER_PROGRAM} ${MUSTER_MODULE})
