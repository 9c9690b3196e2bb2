// Event queues and their entries.
#pragma once

#include "hw/layout/command.h"

namespace uhca::hw {

enum class EventType : u8 {
  kCompletion = 0x00,
  kPathMigrated = 0x01,
  kCommunicationEstablished = 0x02,
  kSendQueueDrained = 0x03,
  kCqError = 0x04,
  kQpCatastrophic = 0x05,
  kPathMigrationFailed = 0x07,
  kInternalError = 0x08,
  kPortChange = 0x09,
  kCommandCompletion = 0x0a,
  kPageRequest = 0x0b,
  kPageFault = 0x0c,
  kInvalidRequest = 0x10,
  kAccessViolation = 0x11,
  kSrqCatastrophic = 0x12,
  kLastWqeReached = 0x13,
  kSrqLimit = 0x14,
  kDctDrained = 0x1c,
};

// The subtypes of kPortChange.
enum class PortChange : u8 {
  kDown = 1,
  kActive = 4,
  kInitialized = 5,
  kLidChanged = 6,
  kPkeysChanged = 7,
  kGuidsChanged = 8,
  kReregister = 9,
};

struct Eqe : Sized<0x40> {
  using EventType = Field<0x8, 8>;
  using EventSubType = Field<0x18, 8>;
  using EventData = Section<0x100, 0xe0>;
  using Signature = Field<0x1f0, 8>;
  using Owner = Field<0x1ff, 1>;
};

// The forms of an entry's EventData.
struct CompEvent : Sized<0x1c> {
  using CqNumber = Field<0xc8, 24>;
};

enum class QueueType : u8 { kQp = 0, kRq = 1, kSq = 2 };  // QpEvents::Type

struct QpEvents : Sized<0x1c> {
  using Type = Field<0xa0, 8>;
  using QpnRqnSqn = Field<0xc8, 24>;  // or an SRQ's number
};

struct CqError : Sized<0x1c> {
  using Cqn = Field<0x8, 24>;
  using Syndrome = Field<0x58, 8>;
};

struct PortStateChangeEvent : Sized<0x1c> {
  using PortNum = Field<0x40, 4>;
};

struct CmdInterCompEvent : Sized<0x1c> {
  using CommandCompletionVector = Field<0x0, 32>;
};

struct PagesReqEvent : Sized<0x1c> {
  using FunctionId = Field<0x10, 16>;
  using NumPages = Field<0x20, 32>;
};

struct Eqc : Sized<0x40> {
  using PageOffset = Field<0x54, 6>;
  using LogEqSize = Field<0x63, 5>;
  using UarPage = Field<0x68, 24>;
  using Intr = Field<0xb4, 12>;
  using LogPageSize = Field<0xc3, 5>;
};

struct CreateEqOut : Sized<0x10> {
  using EqNumber = Field<0x58, 8>;
};

struct CreateEqIn : Input<Opcode::kCreateEq, 0x110, CreateEqOut> {
  using EqContextEntry = Nested<Eqc, 0x80>;
  using EventBitmask =
      Section<0x2c0, 0x100>;  // big-endian 64-bit words; bit n of the first is EventType n
  using Pas = Section<0x880>;
};

struct DestroyEqIn : Input<Opcode::kDestroyEq, 0x10> {
  using EqNumber = Field<0x58, 8>;
};

}  // namespace uhca::hw
