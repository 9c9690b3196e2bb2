#pragma once

#include <pthread.h>

namespace uhca {

// Keeps pthread_cancel from striking while this lives. Under Linux no verb is a cancellation point.
class NoCancellation {
 public:
  NoCancellation() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
  NoCancellation(const NoCancellation&) = delete;
  ~NoCancellation() { pthread_setcancelstate(before_, nullptr); }

 private:
  int before_ = 0;
};

}  // namespace uhca
