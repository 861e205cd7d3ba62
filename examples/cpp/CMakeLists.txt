# A project of its own, for an installed mxpool: cmake -B build -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.22)
project(examples LANGUAGES CXX)

find_package(mxpool 0.2 REQUIRED)

add_executable(sliced_embedding sliced_embedding.cc)
target_link_libraries(sliced_embedding PRIVATE mxpool::mxpool)

add_executable(train_and_search train_and_search.cc)
target_link_libraries(train_and_search PRIVATE mxpool::mxpool)
