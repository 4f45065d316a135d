// Where a network's parameters lie in one padded vector. Its gradient and Adam's moments lie alike.
// The padding is zeros, and gets no gradient.
#pragma once

#include <string>
#include <vector>

#include "product.h"

namespace kernels {

enum Role { kActor, kCritic };
constexpr Role kRoles[] = {kActor, kCritic};
constexpr const char* kRoleNames[] = {"actor", "critic"};

inline Role role_of(const std::string& name) {
  return name.rfind(kRoleNames[kCritic], 0) == 0 ? kCritic : kActor;
}

struct Matrix {
  Role role;
  Index rows, columns, place, stride;
  Index mirror;  // the place of its transpose, in a vector of those, or -1

  template <typename T>
  RowsOf<T> in(T* packed) const {
    return {packed + place, stride};
  }

  template <typename T>
  RowsOf<T> transposed_in(T* transposes) const {
    return {transposes + mirror, stride_for(rows)};
  }
};

class Layout {
 public:
  // Flax's arrays [rows, columns] of these names, side by side, each padded to whole vectors.
  // A backward pass that goes on below a kernel needs it `mirrored`.
  Matrix add(const std::vector<std::string>& names, Index rows, Index columns,
             bool mirrored = false) {
    Index width = (names.size() - 1) * padded(columns) + columns;
    Matrix matrix = reserve(names[0], mirrored ? padded(rows) : rows, width, mirrored);
    for (size_t i = 0; i < names.size(); ++i) {
      Index place = matrix.place + i * padded(columns);
      arrays_.push_back({names[i], rows, columns, place, matrix.stride, 1});
    }
    return matrix;
  }

  // One such array, as [columns, rows].
  Matrix add_transposed(const std::string& name, Index rows, Index columns) {
    Matrix matrix = reserve(name, columns, rows, false);
    arrays_.push_back({name, rows, columns, matrix.place, 1, matrix.stride});
    return matrix;
  }

  // `find(name, size)` gives one of Flax's arrays.
  template <typename Find>
  void pack(Find find, float* packed) const {
    each_number(find, [=](float number, Index place) { packed[place] = number; });
  }

  template <typename Find>
  void unpack(const float* packed, Find find) const {
    each_number(find, [=](float& number, Index place) { number = packed[place]; });
  }

  std::vector<Matrix> matrices;
  Index size = 0, transposes_size = 0;

 private:
  struct Array {
    std::string name;
    Index rows, columns, place, row_step, column_step;
  };

  Matrix reserve(const std::string& name, Index rows, Index columns, bool mirrored) {
    Index mirror = mirrored ? transposes_size : -1;
    matrices.push_back({role_of(name), rows, columns, size, stride_for(columns), mirror});
    size += rows * stride_for(columns);
    if (mirrored) transposes_size += padded(columns) * stride_for(rows);
    return matrices.back();
  }

  template <typename Find, typename Visit>
  void each_number(Find find, Visit visit) const {
    for (const auto& [name, rows, columns, place, row_step, column_step] : arrays_) {
      auto* array = find(name, rows * columns);
      for (Index i = 0; i < rows; ++i) {
        auto* row = array + i * columns;
        Index first = place + i * row_step;
        if (column_step == 1) {  // apart, so that the compiler copies whole vectors
          for (Index j = 0; j < columns; ++j) visit(row[j], first + j);
        } else {
          for (Index j = 0; j < columns; ++j) visit(row[j], first + j * column_step);
        }
      }
    }
  }

  std::vector<Array> arrays_;
};

}  // namespace kernels
