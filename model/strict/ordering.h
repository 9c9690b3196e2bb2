// A card may start a request before an earlier READ or atomic has finished, unless a fence stands
// between them. These checks find the requests for which that would matter.
#pragma once

#include "model/strict/loans.h"
#include "model/transport/request.h"

namespace uhca::model {

// The request is the record's newest, and has its pieces.
void check_and_note_order(const Loans& loans, SendRecord& record, Send& send,
                          const Request& request, bool fenced);
void forget_order(SendRecord& record, Send& send);

void check_inline_order(const Loans& loans, Culprit culprit, Range data);

}  // namespace uhca::model
