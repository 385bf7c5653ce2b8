# check.sh builds this against an install. It is compiled here too, so that it is linted.
add_library(installed_user OBJECT cpp/train.cc)
target_link_libraries(installed_user PRIVATE muster::muster)
