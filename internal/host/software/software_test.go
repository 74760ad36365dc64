package software

import (
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

// module compiles an object with the table of symbol versions that a module has.
func module(t *testing.T) []byte {
	t.Helper()
	object := filepath.Join(t.TempDir(), "module.o")
	cc := exec.CommandContext(t.Context(), "cc", "-c", "-x", "c", "-o", object, "-")
	cc.Stdin = strings.NewReader(`const struct { unsigned long crc; char name[56]; } versions[] __attribute__((section("__versions"))) =
		{{1, "printk"}, {0x1234abcd, "` + PeerMemoryAPI + `"}};`)
	if output, err := cc.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	data, _ := os.ReadFile(object)
	return data
}

func TestAModuleIsReadHoweverItIsPacked(t *testing.T) {
	object := module(t)
	for suffix, packer := range map[string]func(io.Writer) io.WriteCloser{
		".gz":  func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) },
		".xz":  func(w io.Writer) io.WriteCloser { packer, _ := xz.NewWriter(w); return packer },
		".zst": func(w io.Writer) io.WriteCloser { packer, _ := zstd.NewWriter(w); return packer },
	} {
		var packed bytes.Buffer
		writer := packer(&packed)
		_, _ = writer.Write(object)
		writer.Close()
		file := "updates/dkms/nvidia-current-peermem.ko" + suffix
		read := func(content []byte, crc string) PeerMemory {
			return Read(fstest.MapFS{
				"proc/sys/kernel/osrelease":                 {Data: []byte("6.1\n")},
				"lib/modules/6.1/modules.dep":               {Data: []byte(file + ": kernel/ib_core.ko\n")},
				"lib/modules/6.1/" + file:                   {Data: content},
				"usr/src/ofa_kernel/default/Module.symvers": {Data: []byte(crc + "\t" + PeerMemoryAPI + "\tib_core\tEXPORT_SYMBOL\t\n")},
			}, true).PeerMemory
		}
		got := read(packed.Bytes(), "0x1234abcd")
		if got.InModule == nil || !*got.InModule || !got.InHeaders || got.Stale || got.InKernel != nil {
			t.Errorf("%s: got %+v", suffix, got)
		}
		if !read(packed.Bytes(), "0x99999999").Stale {
			t.Errorf("%s: another version of the API went unnoticed", suffix)
		}
		if got := read(packed.Bytes()[:40], "0x1"); got.InModule != nil {
			t.Errorf("%s: a damaged module must be unknown, not a stub", suffix)
		}
	}
}
