// Repeats visenc's parity check inside Unity, on the CPU and GPU backends. Put it on any GameObject, assign
// policy.onnx and parity.json, press Play and read the Console.
// It follows the Sentis 2.1 manual, and has never been compiled or run in Unity.
using System;
using System.Linq;
using Unity.Sentis; // With ML-Agents 4: using Unity.InferenceEngine;
using UnityEngine;

public class VisencParity : MonoBehaviour
{
    public ModelAsset policy;
    public TextAsset parity;

    [Serializable] class Values { public string name; public int[] shape; public float[] values; }
    [Serializable] class Case { public Values[] inputs; public Values[] outputs; }
    [Serializable] class Cases { public int format_version; public float tolerance; public Case[] cases; }

    void Start()
    {
        var file = JsonUtility.FromJson<Cases>(parity.text);
        if (file.format_version != 1)
            throw new FormatException("Use the VisencParity.cs that was written beside this parity.json.");
        var model = ModelLoader.Load(policy);
        Check(model, file, BackendType.CPU);
        if (SystemInfo.supportsComputeShaders)
            Check(model, file, BackendType.GPUCompute);
        Check(model, file, BackendType.GPUPixel);
    }

    static void Check(Model model, Cases file, BackendType backend)
    {
        using var worker = new Worker(model, backend);
        float largest = 0;
        string firstFault = null;
        for (var index = 0; index < file.cases.Length; index++)
        {
            var given = file.cases[index].inputs.Where(v => model.inputs.Any(i => i.name == v.name)).ToArray();
            // An input without values is all zeros.
            var tensors = given.Select(v => v.values.Length == 0
                ? new Tensor<float>(new TensorShape(v.shape))
                : new Tensor<float>(new TensorShape(v.shape), v.values)).ToArray();
            for (var i = 0; i < given.Length; i++)
                worker.SetInput(given[i].name, tensors[i]);
            worker.Schedule();

            foreach (var expected in file.cases[index].outputs)
            {
                var output = worker.PeekOutput(expected.name);
                var actual = output is Tensor<int> actions
                    ? actions.DownloadToArray().Select(action => (float)action).ToArray()
                    : ((Tensor<float>)output).DownloadToArray();
                for (var i = 0; i < expected.values.Length; i++)
                {
                    var wanted = expected.values[i];
                    if (output is Tensor<int> && wanted < 0)
                        continue; // a tie between two actions
                    var error = Mathf.Abs(actual[i] - wanted);
                    largest = Mathf.Max(largest, error);
                    if (!(error <= file.tolerance * Mathf.Max(1, Mathf.Abs(wanted))))
                        firstFault ??= $"case {index}: {expected.name}[{i}] is {actual[i]}, expected {wanted}";
                }
            }
            foreach (var tensor in tensors)
                tensor.Dispose();
        }
        if (firstFault == null)
            Debug.Log($"{backend}: agrees with training in {file.cases.Length} cases; largest error {largest}");
        else
            Debug.LogError($"{backend}: differs, first in {firstFault}; largest error {largest}");
    }
}
