"""What to write in place of the names that users bring from PyTorch and scikit-learn."""

from __future__ import annotations

from collections.abc import Mapping

MODULE_HABITS = {
    **dict.fromkeys(["predict", "predict_proba"], "Call the network itself: model(x)."),
    **dict.fromkeys(["fit", "train"], "Train it with bp.Trainer(model, loss).train(x, y, epochs)."),
    **dict.fromkeys(["to", "cpu", "cuda"], "There are no devices: everything runs on the CPU."),
    **dict.fromkeys(["state_dict", "named_parameters"], "Use model.parameters(), which is a dict."),
    "load_state_dict": "Use bp.load(path, like=model).",
    "eval": "There is no mode to switch: model(x) always runs in inference mode.",
    "training": "In forward, ask bp.is_training().",
    "register_buffer": "Assign an nn.Statistic(values) to an attribute.",
    "summary": "Write print(model).",
    "append": "Write nn.Sequential(*model, layer).",
}

TENSOR_HABITS = {
    "view": "Write x.reshape(shape).",
    "permute": "Write x.transpose(axes).",
    "unsqueeze": "Write bp.expand_dims(x, axis).",
    "expand": "Write bp.broadcast_to(x, shape).",
    "chunk": "Write np.split(x, parts, axis).",
    "clamp": "Write x.clip(low, high).",
    "masked_fill": "Write bp.where(mask, value, x).",
    "gather": "Write bp.take_along_axis(x, indices, axis).",
    "detach": "Write bp.stop_gradient(x).",
    "pow": "Write x ** exponent.",
    **dict.fromkeys(["float", "long", "to"], "Write x.astype(dtype)."),
    **dict.fromkeys(["clone", "contiguous"], "Leave it out: a traced value never changes."),
    **dict.fromkeys(["backward", "grad"], "Gradients come from bp.grad(function), or a Trainer."),
    **{
        name: f"Write bp.{name}(x)."
        for name in ("abs", "exp", "log", "sqrt", "square", "tanh", "sigmoid", "relu", "softmax")
    },
}

LAYER_HABITS = {
    "Linear": "Write nn.Dense.",
    "MultiheadAttention": "Write nn.SelfAttention.",
    "AdaptiveAvgPool2d": "Write nn.GlobalAvgPool().",
    "CrossEntropyLoss": "Write losses.softmax_cross_entropy.",
    "BCEWithLogitsLoss": "Write losses.sigmoid_cross_entropy.",
    "MSELoss": "Write losses.squared_error.",
    "functional": "Such functions are in backpass itself, as bp.relu is.",
    **dict.fromkeys(["BatchNorm1d", "BatchNorm2d"], "Write nn.BatchNorm."),
    **dict.fromkeys(["ModuleList", "ModuleDict", "ParameterList"], "Use a plain list or dict."),
}

FUNCTION_HABITS = {
    "cat": "Write bp.concatenate.",
    "no_grad": "Leave it out: only bp.grad and a Trainer compute gradients.",
    "manual_seed": "Give the seed to a Trainer, or to model.initialize.",
    **dict.fromkeys(["tensor", "array"], "Use NumPy arrays."),
    **dict.fromkeys(["zeros", "ones"], "Write bp.full(shape, value)."),
    **dict.fromkeys(["randn", "randn_like"], "Write bp.random_normal(shape)."),
}

NAMES_FOR_THE_RATE = ("lr", "learning_rate")


def no_attribute(owner: str, name: str, habits: Mapping[str, str]) -> AttributeError:
    return AttributeError(f"{owner} has no attribute {name!r}. {habits.get(name, '')}".strip())
