// A drawing of the fabric that is coloured by something other than link states and traffic.
#pragma once

#include "ipc/status.h"

namespace uhca::cli {

struct Colouring {
  // This is one row of the legend, which lists the shades that are used. They must come from one
  // array, which gives their order.
  struct Shade {
    const char* name;  // It is the class of the elements in the SVG file.
    const char* colour;
    const char* meaning;
  };
  struct Mark {
    const Shade* shade = nullptr;
    std::string note;
  };

  const char* title;
  std::map<u32, Mark> nodes;
  std::map<std::pair<u32, u32>, Mark> cables;  // The key is the node and port at either end.
};

// Runs Graphviz.
Result<std::string> render_svg(const status::Report& report, const Colouring& colouring);

}  // namespace uhca::cli
