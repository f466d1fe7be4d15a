"""Hashes of device compilation units, on what nvcc and clang really make."""

import hashlib
import json
import os
import struct
import zlib

import pytest

from harness import ROOT, WORKLOADS
from python_children import Binding
from tools import needs

# Made by nvcc 13.0, clang 19 and 21, objcopy and ar.
SAMPLES = ROOT / "tests" / "fuzz" / "corpus" / "units"

SCALE = 'extern "C" __global__ void scale(float *x) { *x *= 2; }\nint main() { return 0; }\n'
SHIFT = 'extern "C" __global__ void shift(float *x) { *x += 1; }\n'
CALLER = """
__device__ float twice(float x);
extern "C" __global__ void scale(float *x) { *x = twice(*x); }
int main() { return 0; }
"""
CALLEE = "__device__ float twice(float x) { return x * 2; }\n"
# What clang needs of the HIP headers.
HIP_HEADER = """
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
"""


def with_nvcc(test):
    return pytest.mark.cuda(needs("nvcc")(test))


def with_hip(test):
    return pytest.mark.cuda(needs("clang-19", "ld.lld-19", "clang-offload-bundler-19")(test))


def units(host, path):
    """Also checks each hash against the bytes that the listing points at."""
    listed = json.loads(host.cli("units", path, "--json").stdout)
    content = (host.folder / path).read_bytes()
    for unit in listed:
        data = content[unit["offset"] :][: unit["size"]]
        assert hashlib.sha256(data).hexdigest() == unit["sha256"]
    return listed


def hashes(host, *paths):
    return [unit["sha256"] for path in paths for unit in units(host, path)]


def complaint(host, content):
    host.write("odd", content)
    done = host.cli("units", "odd", status=4)
    assert not done.stdout
    [line] = done.stderr.splitlines()
    return line.removeprefix("oncecache: odd: ")


def nvcc(host, name, source, *flags):
    host.write(f"{name}.cu", source)
    host.run("nvcc", *(flags or ["-arch=sm_90"]), "-Xcompiler=-fPIC", "-c", f"{name}.cu")
    return f"{name}.o"


def hipcc(host, name, source, *flags):
    host.write(f"{name}.hip", HIP_HEADER + source)
    targets = ["--offload-arch=gfx90a:xnack-", "--offload-arch=gfx1030"]
    host.run("clang-19", "-nogpulib", "-nogpuinc", "-fPIC", *targets, *flags, "-c", f"{name}.hip")
    return f"{name}.o"


def registered(host, plain_build, *link, defines=()):
    """Links and runs a program. Gives a key and the units' hashes for each of its wrappers."""
    source, lib = WORKLOADS / "registered_units.c", plain_build.library.parent
    host.run("cc", *defines, f"-I{ROOT}/include", "-c", source, "-o", "jit.o")
    host.run(*link, "jit.o", f"-L{lib}", "-loncecache", "-o", "program")
    lines = host.run("./program", env={"LD_LIBRARY_PATH": lib}).stdout.splitlines()
    return {key: found for key, *found in map(str.split, lines)}


def cuda_registered(host, plain_build, *arguments):
    wrap = "-Xlinker=--wrap=__cudaRegisterFatBinary"
    return registered(host, plain_build, "nvcc", wrap, *arguments)


def key_of(host, data):
    host.write("unit", data)
    return host.cli("key", "--unit=unit", "--compiler=c", "--target=t").stdout.strip()


@with_nvcc
def test_only_a_device_edit_changes_a_hash_and_only_its_own(host):
    def linked():
        host.run("nvcc", "-arch=sm_90", "scale.o", "shift.o", "-o", "program")
        return hashes(host, "program")

    before = hashes(host, nvcc(host, "scale", SCALE), nvcc(host, "shift", SHIFT))
    # nvcc's link step puts a unit of its own in front.
    [own, *others] = linked()
    assert others == before and len(set(before)) == 2

    old_object = (host.folder / "scale.o").read_bytes()
    nvcc(host, "scale", "int helper() { return 7; }\n" + SCALE.replace("return 0", "return 1"))
    assert (host.folder / "scale.o").read_bytes() != old_object
    assert linked() == [own, *before]

    [edited] = hashes(host, nvcc(host, "scale", SCALE.replace("*= 2", "*= 3")))
    assert edited != before[0]
    assert linked() == [own, edited, before[1]]


@with_nvcc
@pytest.mark.smoke
def test_hash_is_the_same_in_every_kind_of_file(host):
    objects = [nvcc(host, "scale", SCALE), nvcc(host, "a_shift_with_a_long_name", SHIFT)]
    expected = hashes(host, *objects)
    host.write("notes.txt", "odd")
    host.run("ar", "rcs", "kernels.a", objects[0], "notes.txt", objects[1])
    assert hashes(host, "kernels.a") == expected
    assert [unit["member"] for unit in units(host, "kernels.a")] == objects

    host.run("c++", "-shared", "-s", *objects, "-o", "kernels.so")
    assert hashes(host, "kernels.so") == expected
    host.run("ld", "-r", *objects, "-o", "merged.o")
    assert hashes(host, "merged.o") == expected
    host.run("objcopy", "-Obinary", "-j.nv_fatbin", "merged.o", "section")
    assert hashes(host, "section") == expected

    (host.folder / "elsewhere").mkdir()
    host.write("elsewhere/scale.cu", SCALE)
    host.run("nvcc", "-arch=sm_90", "-fatbin", "scale.cu", cwd=host.folder / "elsewhere")
    assert hashes(host, "elsewhere/scale.fatbin") == expected[:1]


@with_nvcc
@pytest.mark.smoke
def test_architectures_are_spelled_as_nvcc_was_told(host):
    codes = ["sm_80", "sm_90a", "compute_90a", "lto_90", "sm_100f", "compute_120"]
    flags = [f"-gencode=arch=compute_{code.split('_')[1]},code={code}" for code in codes]
    [unit] = units(host, nvcc(host, "shift", SHIFT, "-rdc=true", *flags))
    assert sorted(unit["architectures"]) == sorted(codes)
    assert unit["format"] == "cuda"


@with_nvcc
def test_jit_gets_the_same_hashes_from_the_wrappers(host, plain_build):
    objects = [nvcc(host, "scale", SCALE), nvcc(host, "shift", SHIFT)]
    found = cuda_registered(host, plain_build, "-arch=sm_90", *objects)
    for name in objects:
        [unit] = units(host, name)
        data = (host.folder / name).read_bytes()[unit["offset"] :][: unit["size"]]
        assert found[key_of(host, data)] == [unit["sha256"]]


@with_nvcc
@pytest.mark.parametrize("code", ["sm_90", "compute_90"])
def test_relocatable_code_is_listed_and_keyed_with_all_that_was_linked(host, plain_build, code):
    flags = ["-rdc=true", f"-gencode=arch=compute_90,code={code}"]
    caller, keys = nvcc(host, "caller", CALLER, *flags), set()
    for source in CALLEE, CALLEE.replace("2", "3"):
        callee = nvcc(host, "callee", source, *flags)
        assert [unit["section"] for unit in units(host, callee)] == ["__nv_relfatbin"]
        [(key, found)] = cuda_registered(host, plain_build, *flags, caller, callee).items()
        [linked] = [unit for unit in units(host, "program") if unit["section"] == ".nv_fatbin"]
        # With only PTX, the linked unit is empty, and so the same for every program.
        assert linked["architectures"] == ([code] if code == "sm_90" else [])
        assert found[0] == linked["sha256"]
        assert set(hashes(host, caller, callee)) <= set(found[1:])
        assert key == key_of(host, bytes.fromhex("".join(found)))
        keys.add(key)
    assert len(keys) == 2


@with_hip
@pytest.mark.parametrize("kind", ["hip", "hip-compressed"])
def test_hip_units_follow_device_edits_and_survive_the_link(host, plain_build, kind):
    flags = ["--offload-compress"] if kind == "hip-compressed" else []
    objects = [hipcc(host, "scale", SCALE, *flags), hipcc(host, "shift", SHIFT, *flags)]
    before = hashes(host, *objects)
    # Of the runtime, only __hipRegisterFatBinary does anything here.
    idle = ["hipLaunchKernel", "__hipPopCallConfiguration", "__hipRegisterFunction"]
    host.write("idle.c", "".join(f"void {n}() {{}}\n" for n in [*idle, "__hipUnregisterFatBinary"]))
    found = registered(host, plain_build, "cc", "idle.c", *objects, defines=["-DHIP"])
    assert sorted(found.values()) == sorted([digest] for digest in before)
    assert hashes(host, "program") == before
    for unit in units(host, "program"):
        assert (unit["format"], unit["architectures"]) == (kind, ["gfx1030", "gfx90a:xnack-"])

    host_edit, device_edit = SCALE.replace("return 0", "return 1"), SCALE.replace("*= 2", "*= 3")
    assert hashes(host, hipcc(host, "scale", host_edit, *flags)) == before[:1]
    assert hashes(host, hipcc(host, "scale", device_edit, *flags)) != before[:1]


@with_hip
def test_hip_object_without_a_fat_binary_yet_says_so(host):
    hipcc(host, "shift", SHIFT, "-fgpu-rdc")
    assert "only when it is linked" in complaint(host, (host.folder / "shift.o").read_bytes())


def zlib_bundle(plain, version=2, method=0, plain_size=None):
    stream = zlib.compress(plain)
    sizes = (24 + len(stream), plain_size or len(plain))
    return struct.pack("<4sHHII8x", b"CCOB", version, method, *sizes) + stream


@with_hip
def test_bundle_compressed_with_zlib_is_read_as_clang_reads_it(host):
    host.write("bundle", zlib_bundle((SAMPLES / "hip.hipfb").read_bytes()))
    listing = host.run("clang-offload-bundler-19", "--list", "--type=o", "--input=bundle").stdout
    assert "--gfx90a" in listing
    assert units(host, "bundle")[0]["architectures"] == ["gfx90a"]


@pytest.mark.parametrize("version", [2, 3])
def test_compressed_bundles_of_each_version_are_read(host, version):
    sample = (SAMPLES / f"hip-compressed-{version}.hipfb").read_bytes()
    assert sample[4] == version
    listed = units(host, host.write("two", sample + bytes(100) + sample))
    assert [(u["size"], u["architectures"]) for u in listed] == [
        (len(sample), ["gfx90a:xnack-"])
    ] * 2


def test_table_for_people(host):
    cuda, hip = hashes(host, SAMPLES / "cuda.fatbin", SAMPLES / "hip.hipfb")
    heading, first, second = host.cli("units", SAMPLES / "library.a").stdout.splitlines()
    assert heading.split() == ["SHA-256", "SIZE", "MEMBER", "ARCHITECTURES"]
    assert first.startswith(cuda) and second.startswith(hip)
    assert first[heading.index("MEMBER") :] == "a_member_with_a_long_name.o  sm_90a compute_90a"
    assert second[heading.index("ARCHITECTURES") :] == "gfx90a"
    assert "MEMBER" not in host.cli("units", SAMPLES / "cuda.o").stdout


def test_file_without_device_code_is_a_miss(host):
    assert "holds no CUDA or HIP" in host.cli("units", "/bin/sh", status=1).stderr
    assert json.loads(host.cli("units", "/bin/sh", "--json", status=1).stdout) == []


@pytest.mark.parametrize("sample", sorted(SAMPLES.iterdir()), ids=lambda path: path.name)
def test_truncated_file_is_refused(host, sample):
    content = sample.read_bytes()
    # The last byte of an archive may be padding.
    for size in 30, 70, len(content) // 2, len(content) - 2:
        assert "cut short" in complaint(host, content[:size]), size


def test_odd_files_are_refused_in_words(host):
    def changed(name, offset, data):
        content = (SAMPLES / name).read_bytes()
        return content[:offset] + data + content[offset + len(data) :]

    cuda, hip = (SAMPLES / "cuda.fatbin").read_bytes(), (SAMPLES / "hip.hipfb").read_bytes()
    in_object = units(host, SAMPLES / "cuda.o")[0]["offset"]
    for content, words in [
        (b"", "is empty"),
        (b".version 8.0\n", "not an ELF file, a static library or"),
        (b"!<thin>\n", "thin archive"),
        (cuda + b"more", f"no CUDA or HIP fat binary starts at byte {len(cuda)}"),
        (changed("cuda.fatbin", 4, b"\x09"), "version 9 is not known"),
        (changed("cuda.fatbin", 6, b"\0"), "its header claims only 0 bytes"),
        (changed("cuda.fatbin", 8, b"\xff" * 8), "its code is cut short"),
        (changed("cuda.fatbin", 20, bytes(12)), "an image's header claims only 0 bytes"),
        (changed("cuda.o", in_object, b"?"), ".nv_fatbin: no CUDA or HIP fat binary starts"),
        (changed("cuda.o", 40, bytes(8)), "table of sections has been stripped"),
        (changed("hip.hipfb", 24, b"\xff" * 8), "cut short"),
        (changed("hip.hipfb", 56, b"\x1b"), "name is not text"),
        (changed("hip-compressed-2.hipfb", 24, b"?"), "zstd says"),
        (changed("hip-compressed-3.hipfb", 16, b"\xff" * 8), "it claims to hold"),
        (zlib_bundle(hip, version=1), "version 1 does not say where it ends"),
        (zlib_bundle(hip, method=7), "method 7 is not known"),
        (zlib_bundle(hip, plain_size=5000), "and claims 5000"),
    ]:
        assert words in complaint(host, content)

    os.mkfifo(host.folder / "fifo")
    for path, words in ("fifo", "not a regular"), (".", "not a regular"), ("gone", "cannot open"):
        assert words in host.cli("units", path, status=4).stderr


def test_python_lists_units_and_keys_on_them(host):
    def worker(*paths):
        import ctypes
        import gc
        import json
        import struct
        from pathlib import Path

        from oncecache import FatBinary, InvalidError, Key

        def key(unit):
            return Key({"unit": unit, "compiler": "c", "target": "t"}).hex

        def refusal(action):
            try:
                action()
            except InvalidError as error:
                return str(error)

        cuda, hip = (Path(path).read_bytes() for path in paths)
        units = FatBinary(bytearray(cuda + bytes(8) + hip)).units()
        gc.collect()
        assert [bytes(unit.data) for unit in units] == [cuda, hip]
        address = ctypes.cast(cuda, ctypes.c_void_p).value
        wrapper = ctypes.create_string_buffer(struct.pack("IIPP", 0x466243B1, 1, address, 0))
        forms = [FatBinary(cuda), FatBinary(units[0].data), FatBinary.from_address(address)]
        forms.append(FatBinary.from_address(ctypes.addressof(wrapper)))
        print(json.dumps([[unit.sha256, unit.format, unit.architectures] for unit in units]))
        print(*{key(form) for form in forms})
        print(refusal(lambda: FatBinary(cuda[:-1])))
        print(refusal(lambda: FatBinary.from_address(0)))
        print(refusal(lambda: key(FatBinary(cuda[:8] + bytes(8)))))

    paths = [SAMPLES / "cuda.fatbin", SAMPLES / "hip.hipfb"]
    listed, key, short, null, empty = (
        Binding(host).run(worker, *map(str, paths)).stdout.splitlines()
    )
    expected = [unit for path in paths for unit in units(host, path)]
    assert json.loads(listed) == [[u["sha256"], u["format"], u["architectures"]] for u in expected]
    assert key == key_of(host, paths[0].read_bytes())
    assert "cut short" in short and "pointer" in null and "holds no code" in empty


def test_key_cannot_be_finished_without_its_fat_binary(host):
    def worker():
        import contextlib

        from oncecache._library import Handle, InvalidError, library

        c = library()
        key = Handle(c.oncecache_key_free)
        c.oncecache_key_new(None, key.out)
        for field in b"unit", b"compiler", b"target":
            c.oncecache_key_add_text(key, field, b"x")
        with contextlib.suppress(InvalidError):
            c.oncecache_key_add_fatbin(key, b"library", None)
        c.oncecache_key_finish(key)

    last_line = Binding(host).spawn(worker).finish(1).stderr.splitlines()[-1]
    assert "InvalidError" in last_line and "fatbin" in last_line
