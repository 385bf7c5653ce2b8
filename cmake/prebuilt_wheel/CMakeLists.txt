# What `make wheel` has the Python build configure: it packs MUSTER_PROGRAM, and compiles nothing.
cmake_minimum_required(VERSION 3.25)
project(MusterWheel LANGUAGES NONE)

include(../Wheel.cmake)
add_custom_target(muster)
muster_install_for_wheel(${MUSTER_PROGRAM})
