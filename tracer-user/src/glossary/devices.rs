//! NVML's metrics, their correlation with the calls, and the process's counters.

use super::{Term, term};

pub const TERMS: &[Term] = &[
    term(
        &["utilization", "util"],
        "The share of the last 1/6 s to 1 s in which at least one kernel, of any process, was running on the \
         device.",
        "It is not how much of the GPU was used: one thread that never stops gives 100%.",
    ),
    term(
        &["memory busy", "memory_utilization"],
        "The share of the last 1/6 s to 1 s in which device memory was being read or written.",
        "It is not how full the memory is, nor a share of its bandwidth.",
    ),
    term(
        &["memory used", "memory free", "memory total"],
        "The device's memory, over all processes. Used and free leave out what the driver reserves for itself.",
        "It is not the traced processes' alone; see process memory.",
    ),
    term(
        &["host memory available", "host_available"],
        "MemAvailable in /proc/meminfo. It is sampled for a GPU that has no memory but the host's, as on GB10.",
        "It is not what the GPU can still allocate: swap, the page cache and the limits of a cgroup all bear on that.",
    ),
    term(
        &["process memory"],
        "What NVML says the traced processes hold on the device, with their contexts and code.",
        "It is not the ledger's figure. n/a means that NVML did not list them, not that they hold nothing.",
    ),
    term(
        &["SM clock", "memory clock", "SM clock limit", "sm_clock_max"],
        "The clocks of the multiprocessors and of the memory, and the highest that the first can reach.",
        "A low clock is not a fault when the device is idle; see throttled.",
    ),
    term(
        &["power", "power limit"],
        "What the whole board draws, on most recent devices averaged over a second, and the limit at which it slows \
         down.",
        "It is not one process's share, and short peaks do not show.",
    ),
    term(
        &["energy"],
        "What the whole board has used since the first sample.",
        "It is not one process's share, and it includes idle power.",
    ),
    term(
        &["temperature"],
        "Of the GPU's die.",
        "It is not the memory's, which can be hotter and can slow the device by itself.",
    ),
    term(
        &["PCIe sent", "PCIe received", "pcie_tx", "pcie_rx"],
        "Traffic out of and into the GPU over PCIe, from any process, measured for 20 ms in each sample.",
        "It is not a total: bursts between those windows are missed.",
    ),
    term(
        &["PCIe generation", "PCIe lanes"],
        "The link as it is now.",
        "It is not the link's best: an idle device drops to a lower generation to save power.",
    ),
    term(
        &["NvLink sent", "NvLink received", "nvlink_tx", "nvlink_rx"],
        "Payload out of and into the GPU over all its NvLinks, averaged from one sample to the next.",
        "It does not include the protocol's overhead, and is not one process's share.",
    ),
    term(
        &["NvLinks", "nvlink_links", "NvLink speed"],
        "How many links the device has, and the speed of one in each direction.",
        "It is not traffic, and a link that is counted need not be connected.",
    ),
    term(
        &["ECC corrected", "ECC uncorrected", "ecc_corrected_errors", "ecc_uncorrected_errors"],
        "Memory errors since the driver was loaded. An uncorrected one may have damaged data.",
        "They did not all happen in this run, and n/a means that ECC is off or absent.",
    ),
    term(
        &["throttled", "throttle reasons"],
        "The share of samples in which power or heat held the clocks down.",
        "It is not the share of speed lost, and it leaves out idle clocks and clocks that someone set.",
    ),
    term(
        &["power cap", "throttle_power_cap"],
        "The driver lowered the clocks to stay within the power limit.",
        "It is not a fault: a dense workload often runs at the cap.",
    ),
    term(
        &["thermal slowdown", "hardware thermal slowdown", "throttle_sw_thermal", "throttle_hw_thermal"],
        "The GPU or its memory was too hot. The driver lowers the clocks gently; the hardware at least halves them.",
        "It is not something that the program can fix: look at the cooling.",
    ),
    term(
        &["power brake", "hardware slowdown", "throttle_power_brake", "throttle_hw_slowdown"],
        "The hardware at least halved the clocks: for heat, a surge of power, or on a signal from the power supply.",
        "It is not the ordinary power cap, and a single sample of it can be just a change of clocks.",
    ),
    term(
        &[
            "idle clocks",
            "clock setting",
            "sync boost",
            "display clock",
            "throttle_idle",
            "throttle_clock_setting",
            "throttle_sync_boost",
            "throttle_display",
        ],
        "The clocks were low because nothing ran, because someone set them, to match other GPUs, or to suit a \
         display.",
        "None of these counts as throttled.",
    ),
    term(
        &["GPU", "index", "uuid", "NVML", "metric"],
        "A device as NVML and nvidia-smi number it, and what NVML reports of it. Only the UUID names it everywhere.",
        "The index is not the CUDA ordinal that the program uses; see device.",
    ),
    term(
        &["compute_capability"],
        "The device's architecture, as major and minor.",
        "It is not the version of CUDA or of the driver.",
    ),
    term(
        &["device", "ordinal", "CUDA device", "candidates", "basis", "ambiguous", "visible devices"],
        "The number by which the process knows a GPU. gputrace ties it to a UUID by where NVML finds the process's \
         memory, or else lists the candidates.",
        "It is not NVML's index: CUDA_VISIBLE_DEVICES and CUDA_DEVICE_ORDER renumber the devices for each process.",
    ),
    term(
        &["peak NVML"],
        "The most device memory that NVML gave for the process in any sample, over all devices.",
        "A higher peak between two samples is not seen.",
    ),
    term(
        &["traced", "reconciliation"],
        "Of NVML's figure for the process, the device memory that is in gputrace's ledger at that moment.",
        "It does not include managed or pinned memory.",
    ),
    term(
        &["before attach"],
        "Of NVML's figure for the process, what was there at the first sample and not in the ledger. It falls when \
         NVML's figure leaves no room for it.",
        "It is an estimate, and it is not only blocks: the context is in it too.",
    ),
    term(
        &["unexplained"],
        "Of NVML's figure for the process, what is neither traced nor from before the attach: contexts, code, \
         kernels' stacks, rounding, and what pools keep.",
        "It is not a leak unless it keeps growing. Several hundred MiB for each GPU is usual.",
    ),
    term(
        &["overcounted"],
        "How far the ledger exceeds NVML's figure for the process, as when a free was missed or a sample fell \
         inside a call.",
        "It is not memory that the device holds.",
    ),
    term(
        &["slow calls", "sample_offset"],
        "The ten slowest calls of 1 ms or more, at most three of a function, beside the mean of the device's samples during \
         it, or else the nearest sample and its distance in time.",
        "The state is not the cause: it is the whole device's, and NVML averages over up to a second.",
    ),
    term(
        &["VmRSS", "VmHWM", "RssAnon", "RssFile", "RssShmem", "rss", "/proc"],
        "The process's resident memory, its peak, and its anonymous, file-backed and shared parts.",
        "It is not the heap, and pages that several processes share count in each.",
    ),
    term(
        &["VmSize", "VmPeak", "VmData", "VmStk", "VmExe", "VmLib"],
        "The process's address space, its peak, and the parts for data, the main stack, the program and its \
         libraries.",
        "It is not memory in use: CUDA reserves many GiB of addresses.",
    ),
    term(
        &["VmLck", "VmPin", "VmPTE", "VmSwap"],
        "The process's memory that is locked, pinned by drivers, taken by page tables, and swapped out.",
        "CUDA's pinned memory need not show in the first two; see the pinned space.",
    ),
    term(&["threads"], "How many threads the process has.", "It is not how many are running."),
    term(
        &["CPU", "user", "system", "cpu_user", "cpu_system"],
        "The process's time on a CPU while it was traced, in its own code and in the kernel. 100% is one core.",
        "It is not all work: a spinning wait counts, and so do the probes.",
    ),
    term(
        &["busiest thread"],
        "For the process, the share of time that its busiest thread was running or waiting for a CPU. For overhead, \
         the probes' share of the thread that paid most.",
        "It need not be the same thread throughout.",
    ),
    term(
        &["context switches", "voluntary_switches", "involuntary_switches", "voluntary/involuntary switches"],
        "How often the process's threads went to sleep, and how often they were taken off a CPU, while it was \
         traced.",
        "A thread's switches after its last sample are not counted.",
    ),
    term(
        &["faults", "minor_faults", "major_faults", "minor/major faults"],
        "The process's page faults while it was traced: those served from memory, and those that waited for a disk.",
        "They are not the GPU's faults on managed memory.",
    ),
    term(
        &["load average", "load"],
        "The machine's tasks that were running or waiting for a CPU or a disk, averaged over a minute.",
        "It is not the process's, nor a container's.",
    ),
];
