// Calls a compiled model from Java through JNA, and prints the digit that it sees.
//
//   tfnative compile examples/digits/model.pb -o out/digits
//   java -cp jna.jar examples/java/Classify.java out/digits.so

import com.sun.jna.Library;
import com.sun.jna.Memory;
import com.sun.jna.Native;
import com.sun.jna.Pointer;
import com.sun.jna.Structure;
import com.sun.jna.ptr.PointerByReference;
import java.io.File;

public class Classify {
    /** The tfn_tensor of digits.h. */
    @Structure.FieldOrder({"data", "dtype", "rank", "shape", "capacity"})
    public static class Tensor extends Structure {
        public Pointer data;
        public long dtype, rank;
        public long[] shape = new long[32];
        public long capacity;
    }

    public interface Digits extends Library {
        int digits_context_new(PointerByReference context, Pointer sibling);
        int digits_run(Pointer context, long entry, Tensor inputs, long count, Tensor outputs, long outputCount);
        String digits_error(Pointer context);
        void digits_context_free(Pointer context);
    }

    static final long FLOAT32 = 1, MAIN = 0;
    static final String SEVEN = ".######." + ".....##." + "....##.." + "..#####." + "...##..." + "...##..." + "..##...." + "..##....";

    public static void main(String[] args) {
        Digits model = Native.load(new File(args[0]).getAbsolutePath(), Digits.class);
        Tensor image = new Tensor(), scores = new Tensor();
        image.data = new Memory(4 * 64);
        image.dtype = FLOAT32;
        image.rank = 3;
        System.arraycopy(new long[] {1, 8, 8}, 0, image.shape, 0, 3);
        for (int at = 0; at < 64; at++) image.data.setFloat(4 * at, SEVEN.charAt(at) == '#' ? 16 : 0);

        PointerByReference context = new PointerByReference();
        try {
            if (model.digits_context_new(context, null) != 0
                    || model.digits_run(context.getValue(), MAIN, image, 1, scores, 1) != 0)
                throw new IllegalStateException(model.digits_error(context.getValue()));
            float[] found = scores.data.getFloatArray(0, 10); // it lies in the context
            int best = 0;
            for (int digit = 1; digit < 10; digit++) best = found[digit] > found[best] ? digit : best;
            System.out.println(best);
        } finally {
            model.digits_context_free(context.getValue());
        }
    }
}
