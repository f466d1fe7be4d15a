/*
 * A tiny JIT in C++: compiles a formula in x with the system's C compiler, once per host, and
 * calls it. Shows how to own the library's objects, and to keep exceptions out of its frames.
 *
 * Usage: formula_example 'x * x + 1' 3
 */
#include <cstdio>
#include <dlfcn.h>
#include <fstream>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <string>
#include <sys/mman.h>
#include <unistd.h>

#include <oncecache/oncecache.h>

namespace {

struct Free {
    void operator()(oncecache_client *client) const {
        oncecache_client_free(client);
    }
    void operator()(oncecache_key *key) const {
        oncecache_key_free(key);
    }
    void operator()(oncecache_entry *entry) const {
        oncecache_entry_free(entry);
    }
};
template <typename T> using Owned = std::unique_ptr<T, Free>;

const std::string flags = "-O2 -shared -fPIC -nostdinc -xc";

oncecache_status check(oncecache_status status) {
    if (status < 0)
        throw std::runtime_error(oncecache_last_error());
    return status;
}

std::string output_of(const std::string &command) {
    FILE *pipe = popen(command.c_str(), "r");
    std::string output;

    for (int c; pipe && (c = fgetc(pipe)) != EOF;)
        output += static_cast<char>(c);
    if (!pipe || pclose(pipe) != 0)
        throw std::runtime_error(command + " failed");
    return output;
}

/* A file in memory that children can open too. It lasts as long as the process. */
std::string file_of(std::string_view content) {
    std::string path = "/proc/self/fd/" + std::to_string(memfd_create("formula", 0));

    if (!(std::ofstream(path, std::ios::binary) << content << std::flush))
        throw std::runtime_error("cannot write " + path);
    return path;
}

Owned<oncecache_key> key_of(const std::string &source) {
    oncecache_key *key;

    check(oncecache_key_new("formula", &key));
    Owned<oncecache_key> owned(key);
    oncecache_key_add_text(key, "unit", source.c_str());
    oncecache_key_add_text(key, "compiler", output_of("cc --version").c_str());
    oncecache_key_add_text(key, "target", output_of("cc -dumpmachine").c_str());
    oncecache_key_add_text(key, "flags", flags.c_str());
    check(oncecache_key_finish(key));
    return owned;
}

/* Runs in one process. The others wait for it. */
int compile(void *source, oncecache_lease *lease, oncecache_draft *draft) noexcept {
    try {
        std::string input = file_of(*static_cast<std::string *>(source)), output = file_of("");
        output_of("cc " + flags + " " + input + " -o " + output);
        return check(oncecache_draft_add_file(draft, ONCECACHE_EXECUTABLE, output.c_str()));
    } catch (const std::exception &error) {
        oncecache_lease_fail(lease, error.what());
        return 1;
    }
}

void evaluate(const std::string &formula, double x) {
    std::string source = "double formula(double x) { return " + formula + "; }\n";
    oncecache_client *client;
    oncecache_entry *entry;
    size_t size;

    check(oncecache_client_new(&client));
    Owned<oncecache_client> owned_client(client);
    auto outcome =
        check(oncecache_get_or_compile(client, key_of(source).get(), compile, &source, &entry));
    Owned<oncecache_entry> owned_entry(entry);

    auto code = static_cast<const char *>(oncecache_entry_part(entry, ONCECACHE_EXECUTABLE, &size));
    void *library = dlopen(file_of({code, size}).c_str(), RTLD_NOW);
    void *function = library ? dlsym(library, "formula") : nullptr;
    if (!function)
        throw std::runtime_error(dlerror());
    std::cout << (outcome == ONCECACHE_HIT ? "loaded " : "compiled ")
              << reinterpret_cast<double (*)(double)>(function)(x) << '\n';
}

} // namespace

int main(int argc, char **argv) try {
    if (argc != 3)
        throw std::runtime_error("usage: formula_example FORMULA X");
    evaluate(argv[1], std::stod(argv[2]));
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
