#include "runtime/mapping_guard.h"

#include <signal.h>
#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <mutex>

namespace audiopy {

// The signal handler cannot lock, so slots form a list that only grows, and are reused instead of freed.
struct MappingGuard::Slot {
    std::atomic<uint64_t> version{0};  // odd while the slot is in use, during which `start` and `size` are constant
    std::atomic<uintptr_t> start{0};
    std::atomic<size_t> size{0};
    std::atomic<bool> has_faulted{false};
    Slot* next = nullptr;
};

namespace {

std::atomic<MappingGuard::Slot*> first_slot{nullptr};
std::mutex allocation_mutex;
struct sigaction previous_action;

bool replace_mapping(uintptr_t address) {
    for (MappingGuard::Slot* slot = first_slot; slot; slot = slot->next) {
        const uint64_t version = slot->version;
        const uintptr_t start = slot->start;
        const size_t size = slot->size;
        if (version % 2 == 0 || address - start >= size || slot->version != version) continue;
        slot->has_faulted = true;
        return mmap(reinterpret_cast<void*>(start), size, PROT_READ, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) !=
               MAP_FAILED;
    }
    return false;
}

void handle_bus_error(int signal_number, siginfo_t* info, void* context) {
    const int saved_errno = errno;
    const bool is_replaced = replace_mapping(reinterpret_cast<uintptr_t>(info->si_addr));
    errno = saved_errno;
    if (is_replaced) return;
    if (previous_action.sa_handler == SIG_DFL || previous_action.sa_handler == SIG_IGN) {
        sigaction(signal_number, &previous_action, nullptr);
        raise(signal_number);
    } else if (previous_action.sa_flags & SA_SIGINFO) {
        previous_action.sa_sigaction(signal_number, info, context);
    } else {
        previous_action.sa_handler(signal_number);
    }
}

void install_handler() {
    struct sigaction action = {};
    action.sa_sigaction = handle_bus_error;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;  // Go's runtime requires SA_ONSTACK of a library's handlers
    sigemptyset(&action.sa_mask);
    sigaction(SIGBUS, &action, &previous_action);
}

}  // namespace

MappingGuard::MappingGuard(const void* address, size_t size) {
    const std::lock_guard lock(allocation_mutex);
    if (!first_slot) install_handler();
    slot_ = first_slot;
    while (slot_ && slot_->version % 2) slot_ = slot_->next;
    if (!slot_) first_slot = slot_ = new Slot{.next = first_slot};
    slot_->start = reinterpret_cast<uintptr_t>(address);
    slot_->size = size;
    slot_->has_faulted = false;
    ++slot_->version;
}

MappingGuard::~MappingGuard() { ++slot_->version; }

bool MappingGuard::has_faulted() const { return slot_->has_faulted; }

}  // namespace audiopy
