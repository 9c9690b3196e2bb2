// The questions that a sweep asks of one node.
#pragma once

#include "mad/sweep/requester.h"

namespace uhca::mad::health {

// It must outlive the requests that it has sent.
class Examination {
 public:
  using Answered = std::function<void(ConstBytes)>;

  Examination(Requester& requester, Node found) : node(std::move(found)), requester_(requester) {}

  // `answered` gets any response. A node that gives none is noted, and asked nothing more that way.
  void ask(Request request, const char* what, Answered answered);
  // `answered` gets the data of an attribute that every node must have.
  void get(u16 attribute, u32 modifier, const char* what, Answered answered);

  // Fills in the node's readings. Without `by_lid` it sends only SMPs.
  void read_sensors(Source source, bool by_lid);

  Node node;

 private:
  // `answered` gets the register, or no bytes if the node refuses to read it. `Index` is the field
  // that chooses among the register's instances.
  template <class Register, class Index = Field<0, 1>>
  void read_register(const char* name, Answered answered, u32 index = 0);
  void read_other_registers();
  void read_temperature(u32 index, ConstBytes mtmp);
  void read_fans(u32 fans, u32 out_of_range);
  void read_supplies(ConstBytes msps);
  void ask_baseboard();
  void read_modules(ConstBytes response);

  Requester& requester_;
  bool by_lid_ = false;
  bool ignores_smps_ = false;
  bool ignores_its_lid_ = false;
};

}  // namespace uhca::mad::health
