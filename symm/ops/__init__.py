"""`torch.ops.symm`. This is imported along with torch, so it leaves the library unloaded until an op runs."""

import torch

_library = torch.library.Library("symm", "FRAGMENT")  # type: ignore[no-untyped-call]


def _get_remote_tensors(x: torch.Tensor, group_name: str) -> list[torch.Tensor]:
    from symm.memory.rendezvous import remote_tensors

    return remote_tensors(x, group_name)


def _fake_remote_tensors(x: torch.Tensor, group_name: str) -> list[torch.Tensor]:
    from symm.group import process_group

    length = x.untyped_storage().nbytes() // x.element_size()
    return [
        x.new_empty(length).as_strided(x.size(), x.stride(), x.storage_offset())
        for _ in range(process_group(group_name).size())
    ]


_library.define("get_remote_tensors(Tensor x, str group_name) -> Tensor[]")  # type: ignore[no-untyped-call]
_library.impl("get_remote_tensors", _get_remote_tensors, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
torch.library.register_fake("symm::get_remote_tensors", _fake_remote_tensors, lib=_library)
