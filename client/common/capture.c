#include "client/common/capture.h"

#include <fcntl.h>
#include <string.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/text.h"

Status capture_start(Capture *capture, char *const *command, unsigned seconds) {
    int ends[2];

    *capture = (Capture){0};
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_from_errno("cannot run %s", command[0]);
    AUTO(close) int read_end = ends[0];
    AUTO(close) int written_end = ends[1];
    capture->pid = fork();
    if (capture->pid == 0) {
        alarm(seconds);
        if (dup2(written_end, STDOUT_FILENO) >= 0 && dup2(written_end, STDERR_FILENO) >= 0)
            execvp(command[0], command);
        _exit(EXIT_NOT_FOUND);
    }
    if (capture->pid < 0 || !(capture->output = fdopen(read_end, "r")))
        return error_from_errno("cannot run %s", command[0]);
    take_fd(&read_end);
    return ONCECACHE_OK;
}

const char *capture_line(Capture *capture) {
    ssize_t length = getline(&capture->line, &capture->capacity, capture->output);

    if (length <= 0)
        return NULL;
    capture->line[strcspn(capture->line, "\n")] = '\0';
    text_copy_clean(capture->line, (size_t)length + 1, capture->line);
    return capture->line;
}

int capture_end(Capture *capture) {
    int wait_status;

    if (capture->output)
        fclose(capture->output);
    free(capture->line);
    bool exited =
        capture->pid > 0 && waitpid(capture->pid, &wait_status, 0) > 0 && WIFEXITED(wait_status);
    *capture = (Capture){0};
    return exited ? WEXITSTATUS(wait_status) : -1;
}
