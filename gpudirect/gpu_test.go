//go:build gpu

package gpudirect

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"hydra/gpudirect/internal/cuda"
	"hydra/gpudirect/internal/memory"
)

// scripts/test-gpu runs these tests on a real GPU. They call NVIDIA's libraries in this process, where the stand-ins do not apply.

// nvidiaSMI returns one line for each GPU, with the fields that were asked for.
func nvidiaSMI(t *testing.T, fields string) []string {
	t.Helper()
	output, err := exec.Command("nvidia-smi", "--format=csv,noheader,nounits", "--query-gpu="+fields).Output()
	if err != nil {
		t.Fatalf("nvidia-smi: %v: %s", err, output)
	}
	return strings.Split(strings.TrimSpace(string(output)), "\n")
}

// realGPUs returns the GPUs' addresses as sysfs writes them, in nvidia-smi's order.
func realGPUs(t *testing.T) (addresses []string) {
	t.Helper()
	for _, busID := range nvidiaSMI(t, "pci.bus_id") {
		addresses = append(addresses, strings.ToLower(strings.TrimPrefix(busID, "0000")))
	}
	return addresses
}

// firstGPU returns a GPU's address, and keeps the test on one thread, as a CUDA context needs.
func firstGPU(t *testing.T) string {
	t.Helper()
	runtime.LockOSThread()
	return realGPUs(t)[0]
}

func randomBytes(length int) []byte {
	data := make([]byte, length)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(data)
	return data
}

func TestOnAGPUCUDAListsWhatNvidiaSMIDoes(t *testing.T) {
	got, err := cuda.Addresses()
	want := realGPUs(t)
	slices.Sort(got)
	slices.Sort(want)
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v and %v, want %v", got, err, want)
	}
}

func TestOnAGPUMemoryKeepsWhatIsWritten(t *testing.T) {
	const length, offset = 5<<20 + 3, 4097
	buffer, err := memory.Allocate(memory.Peermem, firstGPU(t), length)
	if err != nil {
		t.Fatal(err)
	}
	defer buffer.Close()
	written, read := randomBytes(length), make([]byte, length-offset)
	if err := errors.Join(buffer.Write(written), buffer.Read(offset, read)); err != nil || !bytes.Equal(read, written[offset:]) {
		t.Errorf("other data came back: %v", err)
	}
	if want := nvidiaSMI(t, "compute_mode")[0] == "Exclusive_Process"; buffer.IsExclusive() != want {
		t.Errorf("exclusive is not %t", want)
	}
}

// dmabufsOfNVIDIA returns the kernel's account of each DMA-BUF that NVIDIA's driver has exported to this process.
func dmabufsOfNVIDIA() (accounts []string) {
	paths, _ := filepath.Glob("/proc/self/fdinfo/*")
	for _, path := range paths {
		if account, _ := os.ReadFile(path); strings.Contains(string(account), "exp_name:\tnv_dmabuf") {
			accounts = append(accounts, string(account))
		}
	}
	return accounts
}

func TestOnAGPUTheKernelShowsTheDMABUF(t *testing.T) {
	gpu := firstGPU(t)
	for length, exported := range map[int]int{1: 2 << 20, probeBytes: 2 << 20, 5<<20 + 3: 6 << 20, 1 << 30: 1 << 30} {
		buffer, err := memory.Allocate(memory.DMABUF, gpu, length)
		if err != nil {
			t.Fatalf("%d bytes: %+v", length, memory.Diagnose(memory.DMABUF, err))
		}
		if got := dmabufsOfNVIDIA(); len(got) != 1 || !strings.Contains(got[0], fmt.Sprintf("size:\t%d\n", exported)) {
			t.Errorf("%d bytes were exported as %q", length, got)
		}
		buffer.Close()
		if left := dmabufsOfNVIDIA(); len(left) > 0 {
			t.Errorf("still open: %q", left)
		}
	}
}

func TestOnAGPUCUDAsErrorsHaveTheirNames(t *testing.T) {
	const moreThanAnyGPUHas = 1 << 42
	if _, err := memory.Allocate(memory.Peermem, firstGPU(t), moreThanAnyGPUHas); !strings.Contains(fmt.Sprint(err), "out of memory") {
		t.Errorf("too much memory: %v", err)
	}
	if _, err := cuda.Open("0000:fe:1f.0"); !strings.Contains(fmt.Sprint(err), "invalid device") {
		t.Errorf("an absent GPU: %v", err)
	}
}

// With one GPU, the copy goes from one of its buffers to another.
func TestOnAGPUACopyArrivesIntact(t *testing.T) {
	job := peersJob{Bytes: 128 << 20, Duration: 100 * time.Millisecond}
	gpu := firstGPU(t)
	if outcome := job.run(t.Context()); outcome.Failure != nil || outcome.GPUs != len(realGPUs(t)) {
		t.Fatalf("got %+v", outcome)
	}
	from, fromErr := cuda.OpenPeer(gpu, job.Bytes)
	to, toErr := cuda.OpenPeer(gpu, job.Bytes)
	if err := errors.Join(fromErr, toErr); err != nil {
		t.Fatal(err)
	}
	defer from.Close()
	defer to.Close()
	sent, arrived := randomBytes(job.Bytes), make([]byte, job.Bytes)
	seen, err := job.copy(t.Context(), from, to, sent, arrived)
	if err != nil || seen.Bytes == 0 || !bytes.Equal(sent, arrived) {
		t.Fatalf("got %+v and %v", seen, err)
	}
	if got := (GPUGroup{}).judge(seen); got.Status == Pass {
		t.Errorf("a copy within one GPU passed for one between two: %+v", got)
	}
}
