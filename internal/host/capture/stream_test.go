package capture

import (
	"archive/tar"
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"hydra/internal/fakehost"
	"hydra/topology"
)

func xzOf(data []byte) []byte {
	var packed bytes.Buffer
	packer := must(xz.WriterConfig{DictCap: 64 << 10}.NewWriter(&packed))
	must(packer.Write(data))
	must(0, packer.Close())
	return packed.Bytes()
}

func zstdOf(data []byte) []byte { return must(zstd.NewWriter(nil)).EncodeAll(data, nil) }

var compressors = map[string]func([]byte) []byte{"gzip": gzipOf, "xz": xzOf, "zstd": zstdOf}

func TestEveryCompressionOpens(t *testing.T) {
	fake, listing := fakehost.TwoGPUs(), must(os.ReadFile("testdata/two-gpus.lspci.txt"))
	for name, compress := range compressors {
		archive := compress(tarOf("", fake.Entries()))
		expectSameHost(t, name, openBytes(t, archive).Topology, must(topology.Read(fake)))
		expectSameHost(t, name+" in gzip", openBytes(t, gzipOf(archive)).Topology, must(topology.Read(fake)))
		expectSameHost(t, name+" of text", openBytes(t, compress(listing)).Topology, openBytes(t, listing).Topology)
	}
}

func TestEveryCompressionHasTheSameLimits(t *testing.T) {
	var header bytes.Buffer
	must(0, tar.NewWriter(&header).WriteHeader(&tar.Header{Name: "sys/big", Size: 2 << 30}))
	for name, compress := range compressors {
		t.Run(name, func(t *testing.T) {
			// All three formats allow streams to be joined.
			mebibyte := compress(bytes.Repeat([]byte("a"), 1<<20))
			expectRefusal(t, bytes.NewReader(bytes.Repeat(mebibyte, 65)), "limit of 64 MiB")
			expectRefusal(t, bytes.NewReader(compress(header.Bytes())), "limit of 1024 MiB")
			expectRefusal(t, bytes.NewReader(compress(compress(compress([]byte("a"))))), "more than twice")
		})
	}
}

func TestCompressedTextThatIsCutShortIsRefused(t *testing.T) {
	listing := must(os.ReadFile("testdata/two-gpus.lspci.txt"))
	for name, compress := range compressors {
		t.Run(name, func(t *testing.T) {
			whole := compress(listing)
			for _, length := range []int{8, 40, len(whole) / 2, len(whole) - 1} {
				expectRefusal(t, bytes.NewReader(whole[:length]), "cut short")
			}
		})
	}
}

func TestAZstdHeaderCannotAskForTooMuchMemory(t *testing.T) {
	const magic, windowOf256MiB, emptyLastBlock = "\x28\xb5\x2f\xfd", "\x00\x90", "\x01\x00\x00"
	expectRefusal(t, strings.NewReader(magic+windowOf256MiB+emptyLastBlock), "size exceed")
}
