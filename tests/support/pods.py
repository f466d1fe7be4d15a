"""Runs the containers of a Kubernetes pod spec in Linux namespaces, as a node's kubelet would.

It carries out volumes, hostPID, the environment, users, capabilities and a read-only root.
"""

import shlex


class Node:
    def __init__(self, machine, name, secrets):
        self.machine, self.name, self.secrets = machine, name, secrets
        self.disk = machine.folder / name
        # As large as a node's disk. It takes only the memory that its files need.
        machine.shell(f"mkdir {self.disk}; mount -t tmpfs -o size=100G,mode=755 tmpfs {self.disk}")

    def volume_make(self, volume, group):
        """Returns its folder on the node."""
        if "hostPath" in volume:
            assert volume["hostPath"]["type"] == "DirectoryOrCreate"
            folder = f"{self.disk}{volume['hostPath']['path']}"
            self.machine.run("mkdir", "-p", folder)
            return folder
        folder = f"{self.disk}/{volume['name']}"
        self.machine.run("install", "-d", "-m777", folder)
        if secret := volume.get("secret"):
            for key, text in self.secrets[secret["secretName"]].items():
                rights = [f"--mode={secret.get('defaultMode', 0o644):o}", f"--group={group}"]
                self.machine.run("install", *rights, self.machine.write(key, text), folder)
        return folder

    def enter(self, pod, container):
        """A command that runs its arguments in that container."""
        security = pod.get("securityContext", {}) | container.get("securityContext", {})
        group = security.get("fsGroup", 0)
        volumes = {volume["name"]: self.volume_make(volume, group) for volume in pod["volumes"]}
        steps = [f"hostname {self.name}"]
        for mount in container["volumeMounts"]:
            path, mode = mount["mountPath"], "ro" if mount.get("readOnly") else "rw"
            steps += [f"mkdir -p {path}", f"mount -o bind,{mode} {volumes[mount['name']]} {path}"]
        if security.get("readOnlyRootFilesystem"):
            steps.append("mount -o remount,bind,ro /")

        added = security.get("capabilities", {}).get("add", [])
        user = [f"--reuid={security['runAsUser']}", f"--regid={security.get('runAsGroup', 0)}"]
        user += [f"--groups={group}", ",+".join(["--bounding-set=-all", *added]).lower()]
        env = [f"{variable['name']}={variable['value']}" for variable in container.get("env", [])]
        steps.append(f'exec setpriv {shlex.join([*user, "env", *env])} "$@"')
        processes = [] if pod.get("hostPID") else ["--pid", "--fork", "--mount-proc"]
        return ["unshare", "--mount", "--uts", *processes, "sh", "-ec", "\n".join(steps), "-"]
