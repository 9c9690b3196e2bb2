#pragma once

#include <sys/types.h>

#include <algorithm>

#include "daemon/ip/address_book.h"
#include "daemon/storage/disk_file.h"
#include "ipc/strict.h"
#include "software/backend.h"

namespace uhca::daemon {

enum class SubnetManager : u8 { kOpenSm, kStatic, kNone };

// These are the files that each node serves, by the node's index and in the order of their slots.
using Disks = std::map<u32, std::vector<storage::DiskFile>>;

inline const storage::DiskFile* find_disk(const Disks& disks, std::pair<dev_t, ino_t> inode) {
  for (const auto& [node, files] : disks) {
    const auto found = std::ranges::find(files, inode, &storage::DiskFile::inode);
    if (found != files.end()) return &*found;
  }
  return nullptr;
}

// Real cards belong to one node, which has this name.
std::string machine_name();

// A daemon either starts a software fabric by `plan`, or drives the real `cards`.
struct Options {
  software::Plan plan;
  std::vector<std::string> cards;  // Each is a PCI address.
  SubnetManager manager = SubnetManager::kStatic;
  std::string opensm_settings;  // These are lines of an opensm.conf.
  std::string device_name = "uhca0";
  std::optional<gid_t> group;  // The members of this group may connect too.
  std::vector<AddressEntry> addresses;
  EthernetSettings ethernet;
  bool namespaces = false;                    // Each host that runs a program gets its own.
  std::optional<ipc::StrictSettings> strict;  // Every program that is placed on a node gets these.
  bool is_private = false;                    // The fabric ends with the command that started it.
  Disks disks;
};

}  // namespace uhca::daemon
