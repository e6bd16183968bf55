#pragma once

namespace grapnel {

// An op that can compute each row of a batch apart from the others. The rows lie along one axis of
// its data inputs, which must keep its size in the output: that rules out the axes that an op
// reduces, pads, splits or gathers along. Elementwise ops, views, reductions, matmuls and windows
// say so in other ways.
struct RowFlow {
  enum Kind {
    kAnyAxis,
    kFirstAxis,
    kNotLastAxis,
    kNotNamedAxes,  // Not those in input `parameter`.
    kSameAxis,      // It has the same number in the output.
    kStrided,       // Any axis, where the strides in input `parameter` are positive.
    kGather,        // Any axis of one data input, or one that `batch_dims` counts in both.
    kRegroups,      // The first axis, onto which it folds blocks of the others, or unfolds them.
    kRepeats,       // It fills the shape that it is given with its data.
    // An op on a list whose elements have rows.
    kNewList,
    kToList,    // Its first axis becomes the list.
    kIntoList,  // Its last input becomes an element.
    kElement,
    kStack,
  };

  bool IsData(int input, int num_inputs) const {
    return input >= first_data && input <= (last_data < 0 ? num_inputs + last_data : last_data);
  }

  Kind kind = kAnyAxis;
  int first_data = 0;
  int last_data = 0;  // If negative, counted from the end.
  int parameter = -1;
  int shape_input = -1;  // It only says how large the output is, so it may follow the batch's size.
};

}  // namespace grapnel
