/*
 * A tiny JIT in C++: compiles a formula in x with the system's C compiler, once per host, and
 * calls it. It shows how to own the library's objects, how to recover from a hit that will not
 * load, and how to keep exceptions out of the library's frames.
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
    void operator()(oncecache_lease *lease) const {
        oncecache_lease_free(lease);
    }
    void operator()(oncecache_draft *draft) const {
        oncecache_draft_free(draft);
    }
};
template <typename T> using Owned = std::unique_ptr<T, Free>;

using Formula = double (*)(double);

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

Formula formula_open(const std::string &path) {
    void *library = dlopen(path.c_str(), RTLD_NOW);
    void *function = library ? dlsym(library, "formula") : nullptr;

    if (!function)
        throw std::runtime_error(dlerror());
    return reinterpret_cast<Formula>(function);
}

/* The library calls this for a hit, so no exception may leave it. */
oncecache_load_result load(void *formula, const oncecache_entry *entry, char *message,
                           size_t capacity) noexcept {
    size_t size;
    auto code = static_cast<const char *>(oncecache_entry_part(entry, ONCECACHE_EXECUTABLE, &size));
    auto failure = ONCECACHE_LOAD_ABORT;

    try {
        std::string path = file_of({code, size});
        failure = ONCECACHE_LOAD_REJECT; /* from here on, the entry is to blame */
        *static_cast<Formula *>(formula) = formula_open(path);
        return ONCECACHE_LOAD_DONE;
    } catch (const std::exception &error) {
        snprintf(message, capacity, "%s", error.what());
        return failure;
    }
}

/* Runs in one process. The others wait for it. */
Formula compile(const std::string &source, oncecache_lease *lease) try {
    std::string output = file_of("");
    oncecache_draft *draft;

    output_of("cc " + flags + " " + file_of(source) + " -o " + output);
    Formula formula = formula_open(output);
    check(oncecache_draft_new(&draft));
    Owned<oncecache_draft> owned_draft(draft);
    /* If either of these fails, this process still has its result. */
    oncecache_draft_add_file(draft, ONCECACHE_EXECUTABLE, output.c_str());
    oncecache_lease_publish(lease, draft);
    return formula;
} catch (const std::exception &error) {
    oncecache_lease_fail(lease, error.what());
    throw;
}

void evaluate(const std::string &expression, double x) {
    std::string source = "double formula(double x) { return " + expression + "; }\n";
    oncecache_client *client;
    oncecache_entry *entry;
    oncecache_lease *lease;
    Formula formula = nullptr;

    check(oncecache_client_new(&client));
    Owned<oncecache_client> owned_client(client);
    check(oncecache_fetch_and_load(client, key_of(source).get(), ONCECACHE_WAIT_DEFAULT, "formula",
                                   load, &formula, &entry, &lease));
    Owned<oncecache_entry> owned_entry(entry);
    Owned<oncecache_lease> owned_lease(lease);
    if (lease)
        formula = compile(source, lease);
    std::cout << (lease ? "compiled " : "loaded ") << formula(x) << '\n';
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
